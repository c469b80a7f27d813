from collections.abc import Iterator

from manual.markdown import code, section, table
from manual.source import constants, described, details
from reconciler.model import keys, topology_requests
from reconciler.model.sources import catalog, coscheduling, counts, ignored, native, volcano

_OF_A_NAMESPACE = (keys.YUNIKORN_PREFIX + "namespace.", keys.PARENT_QUEUE)
_OF_OTHERS = {
    "Kubernetes' PodGroup": native,
    "Volcano": volcano,
    "Coscheduling": coscheduling,
    "Groups with no object": counts,
    "Topology": topology_requests,
}


def blocks() -> Iterator[str]:
    texts: dict[str, list[str]] = {}
    for name, key in constants(keys):
        is_a_key = isinstance(key, str) and not key.endswith("/")
        if is_a_key and (keys.PREFIX in key or keys.YUNIKORN_PREFIX in key):
            texts.setdefault(key, []).append(described(keys, name))

    def take(wanted: list[str]) -> list[str]:
        return [section(3, key, *texts.pop(key)) for key in wanted]

    yield "# Annotations and labels"
    yield "## On pods and workloads"
    yield details(keys)
    yield from take(sorted(keys.WRITTEN_BY_USERS))
    of_a_namespace = take([key for key in texts if key.startswith(_OF_A_NAMESPACE)])
    yield "## YuniKorn's, on pods"
    yield from take([key for key in texts if key.startswith(keys.YUNIKORN_PREFIX)])
    yield "## YuniKorn's, on namespaces"
    yield from of_a_namespace
    yield "## Written by the scheduler"
    yield "The webhook keeps anyone else from writing these. [Stored data](stored.md) has the rest."
    yield from take(sorted(texts))
    yield "## Other systems' keys"
    yield details(catalog)
    for title, module in _OF_OTHERS.items():
        yield f"### {title}"
        yield details(module)
    yield "### Keys with no effect"
    yield "A pod or pod group with one of these gets a warning."
    yield table(("Key", "Instead"), ((code(key), text) for key, text in ignored._INSTEAD.items()))
