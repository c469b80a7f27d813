"""The manual stays short, and nothing that users can see goes undescribed."""

import ast
import re
from importlib import import_module

import pytest

from manual import source
from manual.__main__ import NOTICE, PAGES, generate, update
from manual.routes import served_routes
from manual.source import ROOT, Undescribed
from reconciler.commands.jobs import jobs
from reconciler.model import events
from reconciler.web import metrics, usage

WRITTEN = [
    page
    for page in (ROOT / "README.md", *(ROOT / "docs").rglob("*.md"))
    if page not in {ROOT / "docs/reference" / name for name in PAGES}
]


def test_outside_the_generated_pages_the_manual_has_under_20_000_words():
    assert sum(len(page.read_text().split()) for page in WRITTEN) < 20_000


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md"])
def test_links_from_outside_the_site_lead_to_a_heading_or_a_file(name):
    """`make docs` checks those inside it."""
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)#?([^)]*)", (ROOT / name).read_text())

    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}

    assert links
    assert [path for path, _ in links if not (ROOT / path).exists()] == []
    assert [(path, to) for path, to in links if to and to not in anchors(ROOT / path)] == []


def test_a_check_names_a_stale_page_and_leaves_it(tmp_path, monkeypatch):
    monkeypatch.setattr("manual.__main__.generate", lambda name: f"{NOTICE} {name}")
    assert update(tmp_path, check=False) == update(tmp_path, check=True) == []
    (tmp_path / "limits.md").write_text("edited")

    assert update(tmp_path, check=True) == ["limits.md is stale: run `make reference`"]
    assert (tmp_path / "limits.md").read_text() == "edited"


@pytest.mark.parametrize(
    ("page", "module", "name"),
    [
        ("settings.md", "settings", "lease_seconds"),
        ("annotations.md", "model.keys", "TIME_LIMIT"),
        ("reasons.md", "model.wait_reasons", "OVER_QUOTA"),
        ("reasons.md", "model.events", "GANG_YIELDED"),
        ("limits.md", "model.shape", "MAX_POD_TERMS"),
        ("stored.md", "model.records", "expiries"),
    ],
)
def test_a_definition_with_no_string_under_it_is_named(page, module, name, monkeypatch):
    path, read = source.path_of(import_module(f"reconciler.{module}")), source.tree_of
    text = re.sub(rf'(?s)(\b{name}(?::| =)[^\n]*\n) *""".*?"""', r"\1", path.read_text(), count=1)
    tree = ast.parse(text)
    monkeypatch.setattr(source, "tree_of", lambda each: tree if each == path else read(each))

    with pytest.raises(Undescribed, match=name):
        generate(page)


@pytest.mark.parametrize(
    ("module", "table", "value"),
    [
        ("properties", "_PROPERTIES", ("weight", float)),
        ("service", "_KEYS", ("cluster_id", str)),
        ("schema", "_SECTIONS", {}),
    ],
)
def test_a_new_config_key_needs_a_comment(module, table, value, monkeypatch):
    keys = getattr(import_module(f"reconciler.model.config.{module}"), table)
    monkeypatch.setitem(keys, "brand.new", value)

    with pytest.raises(Undescribed, match=r"brand\.new"):
        generate("queue-config.md")


def test_events_are_sent_by_their_described_kinds_and_each_kind_is_sent():
    code = "".join(path.read_text() for path in (ROOT / "reconciler").rglob("*.py"))

    assert re.findall(r'\b(?:Notice|Event)\(\s*[\w.]+,\s*(?:\w+,\s*)?"[A-Z]\w+",', code) == []
    assert [name for name, _ in source.constants(events) if f"events.{name}" not in code] == []


def test_a_metric_an_option_and_a_route_need_their_texts(monkeypatch):
    monkeypatch.setitem(metrics._COUNTERS, "brand new", "")
    monkeypatch.setattr(jobs.__annotations__["queue"].__metadata__[0], "help", None)
    monkeypatch.setattr(usage.usage, "__doc__", None)

    with pytest.raises(Undescribed, match="reconciler_brand_new_total"):
        generate("metrics.md")
    with pytest.raises(Undescribed, match="jobs --queue"):
        generate("commands.md")
    with pytest.raises(Undescribed, match="/ws/v1/reconciler/usage"):
        served_routes.__wrapped__()
