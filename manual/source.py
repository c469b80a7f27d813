"""Reading descriptions from the source, so that the running program need not load them."""

import ast
import inspect
import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise, takewhile
from pathlib import Path
from types import ModuleType
from typing import Any

ROOT = Path(__file__).parents[1]


class Undescribed(Exception):
    """Its text names what lacks a description, and says where to write one."""


def required(text: str | None, subject: str, remedy: str) -> str:
    if not (text and text.strip()):
        raise Undescribed(f"{subject} has no description: {remedy}")
    return text.strip()


def details(owner: Any) -> str:
    """Return a docstring without its first paragraph, which is for readers of the code."""
    text = inspect.cleandoc(owner.__doc__ or "").partition("\n\n")[2]
    return required(text, owner.__name__, "add a second paragraph to its docstring")


def string_under(owner: ModuleType | type, name: str) -> str | None:
    """Return the string under a module's constant, or under a field of a class or of its bases."""
    if isinstance(owner, ModuleType):
        return _strings(tree_of(path_of(owner))).get(name)
    for base in owner.__mro__:
        if base.__module__.startswith(("reconciler.", "manual.")):
            body = _definition(path_of(base), base.__name__)
            if text := _strings(body).get(name):
                return text
    return None


def described(owner: ModuleType | type, name: str) -> str:
    return required(string_under(owner, name), f"{owner.__name__}.{name}", "put a string under it")


def constants(module: ModuleType) -> Iterator[tuple[str, Any]]:
    """Yield the public constants that the module itself defines, in its order."""
    for node in tree_of(path_of(module)).body:
        for name in _assigned(node):
            if name.isupper() and not name.startswith("_"):
                yield name, getattr(module, name)


def entries(path: Path, name: str, scope: dict[str, Any]) -> dict[tuple[str, ...], str]:
    """Return the `#:` comment above each entry of the dicts and sets in a top-level definition.

    A key is the entry's own key, after those of the dicts around it. `scope` has the constants
    that keys are built from.
    """
    lines, found = path.read_text().splitlines(), {}

    def visit(node: ast.AST, above: tuple[str, ...]) -> None:
        if isinstance(node, ast.Dict):
            pairs = list(zip(node.keys, node.values, strict=True))
        elif isinstance(node, ast.Set):
            pairs = [(each, each) for each in node.elts]
        else:
            for child in ast.iter_child_nodes(node):
                visit(child, above)
            return
        for key, value in pairs:
            if key is not None and (text := _comment_above(lines, key.lineno)):
                own = (*above, eval(ast.unparse(key), dict(scope)))
                found[own] = text
                visit(value, own)

    visit(_definition(path, name), ())
    return found


def entry(found: dict[tuple[str, ...], str], *keys: str) -> str:
    return required(found.get(keys), " > ".join(keys), "put a `#:` comment above its entry")


def path_of(owner: ModuleType | type) -> Path:
    return Path(inspect.getfile(owner))


@cache
def tree_of(path: Path) -> ast.Module:
    return ast.parse(path.read_text())


def _definition(path: Path, name: str) -> ast.stmt:
    body = tree_of(path).body
    return next(node for node in body if name in (getattr(node, "name", ""), *_assigned(node)))


def _assigned(node: ast.stmt) -> list[str]:
    targets = [node.target] if isinstance(node, ast.AnnAssign) else getattr(node, "targets", [])
    return [each.id for one in targets for each in ast.walk(one) if isinstance(each, ast.Name)]


def _strings(scope: ast.AST) -> dict[str, str]:
    return {
        name: inspect.cleandoc(str(after.value.value))
        for node, after in pairwise(getattr(scope, "body", []))
        if isinstance(after, ast.Expr) and isinstance(after.value, ast.Constant)
        for name in _assigned(node)
    }


def _comment_above(lines: list[str], number: int) -> str:
    above = takewhile(lambda line: line.lstrip().startswith("#:"), reversed(lines[: number - 1]))
    return "\n".join(reversed([re.sub(r"^\s*#: ?", "", line) for line in above]))
