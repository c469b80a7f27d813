"""The code blocks of the tutorial and the task pages, read so that a test can run them.

| Block | What the test does |
|---|---|
| `yaml`, whose first line is `# NAME` | Saves it as that file, which a command must then use |
| `sh` | Runs it once. It must succeed, with no warning from the API server. |
| `console` | The same for each `$ command`. One with output is repeated until it prints that. |

Shown lines must come in their order, and others may lie between them. `...` stands for any text.
Times, durations, the suffixes of generated names and the width of spaces may differ. Any other
block is an error. Comments just above a block, which no reader sees, change how it runs:

| Comment | Meaning |
|---|---|
| `<!-- given: COMMAND -->` | Run this first. It can use any page's files. |
| `<!-- until: TEXT -->` | It does not end by itself, and gets Ctrl-C once it has printed this. |
| `<!-- needs: WHAT -->` | The sandbox lacks that, so the block is only checked: see dry_run.sh. |
"""

import re
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).parents[3]
PAGES = [
    ROOT / "README.md",
    ROOT / "docs/tutorial.md",
    *sorted(ROOT.glob("docs/users/*.md")),
    *sorted(ROOT.glob("docs/operators/*.md")),
]
DRY_RUN = Path(__file__).with_name("dry_run.sh")

_BLOCK = re.compile(r"^((?:<!--.*-->\n)*)```(\w*)\n((?s:.*?))^```$", re.MULTILINE)
_COMMENT = re.compile(r"<!-- (\w+): (.*) -->")
_PROMPT = re.compile(r"^\$ ((?:.*[|\\]\n)*.*)\n", re.MULTILINE)
_VARYING = {
    r"\d{4}-\d\d-\d\dT[\d:]+Z": "TIME",
    r"\b(\d+[dhms])+\b": "DURATION",
    r"(?<=\w)-[bcdfghj-np-tv-xz24-9]{5}\b": "-SUFFIX",
    r"\s+": " ",
}


@dataclass(frozen=True)
class Step:
    command: str
    shown: str = ""
    until: str = ""
    needs: str = ""


@dataclass
class Page:
    files: dict[str, str] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)


def read_page(text):
    """Return the page's files and commands. Raises ValueError for a block that would not be run."""
    page = Page()
    for comments, language, body in _BLOCK.findall(text):
        marks = dict(_COMMENT.findall(comments))
        if unknown := marks.keys() - {"given", "until", "needs"}:
            raise ValueError(f"unknown comment: {unknown.pop()}")
        if given := marks.pop("given", None):
            page.steps.append(Step(given))
        if language == "yaml" and (name := re.match(r"# (\S+\.\w+)\n", body)):
            page.files[name[1]] = body
        elif language == "sh":
            page.steps.append(Step(body, **marks))
        elif language == "console" and body.startswith("$ "):
            _, *parts = _PROMPT.split(body)
            if "needs" in marks and any(parts[1::2]):
                raise ValueError(f"this output would not be checked:\n{body}")
            page.steps += [Step(*parts[n : n + 2], **marks) for n in range(0, len(parts), 2)]
        else:
            raise ValueError(f"this block would not be run:\n{body}")
    if re.search(r"```|~~~", _BLOCK.sub("", text)):
        raise ValueError("an indented or unclosed block would not be run")
    if unused := [name for name in page.files if not any(name in s.command for s in page.steps)]:
        raise ValueError(f"no command uses {unused[0]}")
    return page


def shows(printed, shown):
    """Return whether a command that printed this bears out what the manual shows."""
    lines = map(_steady, printed.splitlines())
    patterns = (
        ".*".join(re.escape(part.strip()) for part in _steady(line).split("..."))
        for line in shown.splitlines()
        if line.strip()
    )
    return all(any(re.fullmatch(pattern, line) for line in lines) for pattern in patterns)


def _steady(line):
    for varying, stand_in in _VARYING.items():
        line = re.sub(varying, stand_in, line)
    return line.strip()
