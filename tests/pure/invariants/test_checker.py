import ast
import cProfile
import pstats
from pathlib import Path

import pytest

from tests.pure.invariants.story import Story, member, placeholder, promised
from tests.support import invariants
from tests.support.manifests import HOSTNAME


def test_the_checker_shares_no_code_with_the_scheduler():
    imported = set()
    for file in Path(invariants.__file__).parent.glob("*.py"):
        for each in ast.walk(ast.parse(file.read_text())):
            if isinstance(each, ast.Import):
                imported.update(alias.name for alias in each.names)
            elif isinstance(each, ast.ImportFrom):
                imported.add("." * each.level + (each.module or ""))
    local = {name for name in imported if name.startswith(("reconciler", "tests", "."))}
    assert local
    assert all(name.startswith("tests.support.invariants.") for name in local), local


@pytest.mark.parametrize("text", ["{", "[1]", '{"number": "x", "holds": 3}', '[{"name": []}]'])
def test_garbage_in_annotations_does_not_stop_it(text):
    story = Story(1)
    held = placeholder("held", 1)
    held["metadata"]["annotations"] = dict.fromkeys(held["metadata"]["annotations"], text)
    story.add(held)
    story.bind("held")
    story.run("large", cpu=8)
    story.shows("cpu to 9 of 8")


def busy_cluster(nodes):
    """Pods that repel and spread, bound while gangs of ten are half bound."""
    story = Story(nodes, cpu=2)
    web = {"app": "web"}
    term = {"labelSelector": {"matchLabels": web}, "topologyKey": HOSTNAME}
    rules = {
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}},
        "topologySpreadConstraints": [{**term, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}],
    }
    for n in range(nodes):
        if n % 10 == 0:
            story.add(*(member(f"w{n + each}", 10, app=f"job-{n}") for each in range(10)))
        story.bind(f"w{n}", f"node-{n}", promised(10))
        story.run(f"web-{n}", f"node-{n}", labels=web, **rules)
    return story


def test_its_work_grows_in_step_with_the_history():
    def calls(nodes):
        story = busy_cluster(nodes)
        with cProfile.Profile() as profile:
            story.shows(None)
        return pstats.Stats(profile).total_calls

    assert calls(400) < 4.4 * calls(100)
