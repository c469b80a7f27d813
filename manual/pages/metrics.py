import re
from collections.abc import Iterator

from prometheus_client.core import Metric

from manual.markdown import code, table
from manual.sample import sample_site
from manual.source import details, required
from reconciler.web import metrics
from reconciler.web.viewer import Viewer
from reconciler.web.yunikorn import metrics as yunikorn

_NAMED_FOR = {
    r"(?<=^yunikorn_)root\w*(?=_queue_)": "<queue>",
    r"(?<=^yunikorn_scheduler_)\w+(?=_node_usage)": "<resource>",
}


def blocks() -> Iterator[str]:
    rows = sorted({_row(each) for each in metrics.Metrics(sample_site())._collect(Viewer())})
    headings = ("Name", "Type", "Labels", "Description")
    yield "# Metrics"
    yield details(metrics)
    yield "## Our metrics"
    yield table(headings, (row for row in rows if row[0].startswith("`reconciler_")))
    yield "## YuniKorn's metrics"
    yield details(yunikorn)
    yield table(headings, (row for row in rows if row[0].startswith("`yunikorn_")))


def _row(family: Metric) -> tuple[str, ...]:
    name = family.name + "_total" * (family.type == "counter")
    for pattern, part in _NAMED_FOR.items():
        name = re.sub(pattern, part, name)
    # A family with no sample has its labels only in that attribute.
    labels = family.samples[0].labels if family.samples else vars(family)["_labelnames"]
    text = required(family.documentation, name, "give it a help text")
    return code(name), family.type, code(*(each for each in labels if each != "le")), text
