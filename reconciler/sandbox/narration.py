"""How the demo prints."""

from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table

console = Console(markup=False, highlight=False)


def heading(text: str) -> None:
    console.print(f"\n{text}", style="bold")


def say(text: str, style: str | None = None) -> None:
    console.print(f"  {text}", style=style, soft_wrap=True)


def show_table(columns: Iterable[str], rows: Iterable[Iterable[str]]) -> None:
    table = Table(*columns, box=box.ROUNDED, border_style="dim")
    for row in rows:
        table.add_row(*row)
    console.print(Padding.indent(table, 2))
