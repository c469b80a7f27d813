import ast
from collections.abc import Iterator

from manual.markdown import code
from manual.source import ROOT, entries, entry, tree_of

_CHECKER = ROOT / "tests/support/invariants"


def blocks() -> Iterator[str]:
    package = _CHECKER / "__init__.py"
    found = entries(package, "INVARIANTS", {})
    sources = {path.name: path.read_text() for path in sorted(_CHECKER.glob("*.py"))}
    listed = next(node for node in ast.walk(tree_of(package)) if isinstance(node, ast.Set))
    yield "# Invariants"
    yield "These hold whatever happens to the scheduler or the cluster."
    yield (ast.get_docstring(tree_of(package)) or "").partition("\n\n")[2]
    for name in map(ast.literal_eval, listed.elts):
        yield f"## {name}"
        yield entry(found, name)
        if checks := [file for file, text in sources.items() if f'f"{name}: ' in text]:
            yield f"Checked by {code(*checks)} in `tests/support/invariants`."
