"""Each part of a Gang is changed by the one module that its annotation names."""

import ast
import inspect
from pathlib import Path
from typing import get_args

import pytest

from reconciler.controllers.placeholders import gang

PACKAGE = Path(gang.__file__).parent
MUTATORS = {"add", "append", "clear", "discard", "extend", "pop", "remove", "setdefault", "update"}


def writers():
    """The module that may change each attribute of a Gang, and of the parts made for it."""
    found = {}
    for name, annotation in inspect.get_annotations(gang.Gang).items():
        if name != "app":
            part, found[name] = get_args(annotation)
            if getattr(part, "__module__", "").startswith(gang.__package__):
                found |= dict.fromkeys(part.__slots__, found[name])
    return found


def changed_attributes(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            target = node
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", None) in MUTATORS:
            target = node.func.value
        else:
            continue
        while isinstance(target, ast.Subscript):
            target = target.value
        if isinstance(target, ast.Attribute):
            yield target.attr


def test_each_part_is_changed_by_its_writer_alone():
    allowed = writers()
    changes = {
        (name, path.stem)
        for path in PACKAGE.glob("*.py")
        for name in changed_attributes(path.read_text())
        if name in allowed
    }
    assert {(name, module) for name, module in changes if module != allowed[name]} == set()
    assert {module for _, module in changes} == set(allowed.values())


@pytest.mark.parametrize(
    "change",
    ["own.leaving = {}", "a.b.leaving[uid] = 1", "del own.leaving[uid]", "own.leaving.clear()"],
)
def test_a_change_is_seen_however_it_is_written(change):
    assert list(changed_attributes(change)) == ["leaving"]
