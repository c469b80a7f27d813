import inspect
import re
from collections.abc import Iterator
from typing import Any

import typer
import typer.main

from manual.markdown import code, section, table
from manual.source import details, required
from reconciler import commands
from reconciler.cli import app
from reconciler.commands import asking

_HEADINGS = ("Option", "Description")


def blocks() -> Iterator[str]:
    group: Any = typer.main.get_command(app)
    shared = [each for each in group.commands["jobs"].params if _panel(each)]
    shared_names = {each.name for each in shared}
    introduction, _, guides = details(commands).partition("\n\n")
    yield "# Commands"
    yield introduction
    yield table(
        ("Command", "Description"),
        (
            (f"[`{name}`](#{name})", _help(command).partition("\n\n")[0])
            for name, command in group.commands.items()
        ),
    )
    yield guides
    yield "## Reaching the scheduler"
    yield details(asking)
    yield table(_HEADINGS, (_row(group.commands["jobs"], each) for each in shared))
    for name, command in group.commands.items():
        own = [each for each in command.params if not each.hidden]
        asks = shared_names <= {each.name for each in own}
        arguments = [each.metavar for each in own if each.param_type_name == "argument"]
        summary, _, more = _help(command).partition("\f")
        yield section(
            2,
            name,
            f"```text\n{' '.join(('reconciler', name, '[OPTIONS]', *arguments))}\n```",
            summary.strip(),
            table(_HEADINGS, (_row(command, p) for p in own if not (asks and _panel(p)))),
            "It also takes the options for [reaching the scheduler](#reaching-the-scheduler)."
            * asks,
            more.strip(),
        )


def _panel(option: Any) -> str | None:
    panel = option.rich_help_panel
    return panel if isinstance(panel, str) else None


def _help(command: Any) -> str:
    text = inspect.getdoc(command.callback)
    return required(text, f"the command {command.name}", "add a docstring").replace(
        "\n\f", "\n\n\f"
    )


def _row(command: Any, option: Any) -> tuple[str, str]:
    text = required(option.help, f"{command.name} {option.opts[0]}", "give it a `help`")
    spelling, _ = option.get_help_record(typer.Context(command))
    names, _, kind = spelling.partition(" <")  # as in `-o, --output <json|yaml>`
    if "|" in kind:
        text += f" One of {code(*re.sub(r'list|[][>]', '', kind).split('|'))}."
    if option.param_type_name == "option" and not option.is_flag:
        names += " VALUE" if kind else ""
        if isinstance(option.show_default, str):
            text += f" Default: {option.show_default}."
        elif option.default:
            text += f" Default: {code(option.default)}."
    if option.envvar:
        text += f" Also {code(option.envvar)}."
    return code(names.replace("|", " or ")), text
