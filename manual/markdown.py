"""Markdown that reads the same on the site and as a plain file."""

from collections.abc import Iterable


def code(*texts: object) -> str:
    return ", ".join(f"`{text}`" for text in texts)


def one_line(text: str) -> str:
    return " ".join(text.split())


def section(level: int, name: str, *paragraphs: str) -> str:
    """Return an entry with a heading of its own, which can be linked to and searched for."""
    return "\n\n".join((f"{'#' * level} `{name}`", *filter(None, paragraphs)))


def table(headings: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """Return a table, or nothing if there are no rows."""
    lines = [_row(row) for row in rows]
    head = list(headings)
    return "\n".join((_row(head), "|---" * len(head) + "|", *lines)) if lines else ""


def _row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(one_line(cell).replace("|", r"\|") for cell in cells) + " |"
