"""The code uses the words that Kubernetes engineers use, each with one meaning."""

import ast
import re
from collections import defaultdict
from pathlib import Path

import reconciler

PACKAGE = Path(reconciler.__file__).parent
SOURCES = {path: ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")}

INSTEAD = {
    r"rooms?|roomy": "capacity, free",
    r"(un)?seat(s|ed|ing)?": "allocation",
    r"(un)?park(ed)?": "unschedulable",
    r"sieve": "queueing hint",
    r"agenda|due": "work queue, deadline",
    r"(un)?mark(s|ed)?": "enqueue, metadata",
    r"feeds?": "informer",
    r"meters?": "quota usage",
    r"standings?": "decayed usage",
    r"tell(ing)?|(un)?told": "report",
    r"wish(es)?|rulings?|bundles?": "topology request, topology constraint",
    r"variants?": "flavor",
    r"laws|reach|harm": "policy, scope, cost",
    r"(un)?guess(es|ed)?": "estimate",
    r"handicap": "size penalty",
}
# These have another meaning in plain English, so only a class may not be named for them.
NOT_FOR_CLASSES = {"Line", "Mirror", "Unit", "Hold"}
SAME_IN_EACH_MODULE = {
    "Chore",  # a controller's key that names no object
    "Job",  # in a cluster and in a trace, where the name is public
}


def defined_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.arg):
            yield node.arg
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            yield getattr(node, "id", getattr(node, "attr", ""))


def words_of(name):
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def test_no_name_has_a_private_word():
    found = {
        f"{path.relative_to(PACKAGE)}: {name}; say {better}"
        for path, tree in SOURCES.items()
        for name in {path.stem, *defined_names(tree)}
        for word in words_of(name)
        for pattern, better in INSTEAD.items()
        if re.fullmatch(pattern, word)
    }
    assert found == set()


def test_a_class_name_has_one_meaning():
    modules = defaultdict(list)
    for path, tree in SOURCES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef) and node.name not in SAME_IN_EACH_MODULE:
                modules[node.name].append(str(path.relative_to(PACKAGE)))
    assert {name: where for name, where in modules.items() if len(where) > 1} == {}
    assert NOT_FOR_CLASSES.isdisjoint(modules)
