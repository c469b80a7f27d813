"""Reading the records of jobs: the JSON of `reconciler history`, or the scheduler's log."""

import json
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from itertools import chain

import msgspec

from reconciler.model.history import Story, seconds_of
from reconciler.model.keys import JOB_RECORD
from reconciler.simulation.jobs import BadInput, Job, Skipped
from reconciler.simulation.stories import jobs_of

_RECORD = re.compile(rf'"event"\s*:\s*"{JOB_RECORD}"|^\s*\{{.*"submit"\s*:')
# A list, an indented object, or the reply of `history`. A log's lines begin otherwise.
_DOCUMENT = re.compile(r'\s*(\[\s*(\{|\]|$)|\{\s*($|"(now|items|total|accelerators)"))')
_NOT_SPACE = re.compile(r"\S")
_DECODER = msgspec.json.Decoder(Story, strict=False)  # other tools write 2 as 2.0 or "2"

Found = Iterator[tuple[int, Story] | Skipped]


def read_job_records(lines: Iterable[str]) -> Iterator[Job | Skipped]:
    """Yield the jobs in the records. Of several records of one job, the newest counts."""
    lines, head = iter(lines), [""]
    while not head[-1].strip() and (text := next(lines, None)) is not None:
        head.append(text)
    lines = chain(head[1:], lines)
    newest: dict[Hashable, tuple[int, Story]] = {}
    for found in _in_document("".join(lines)) if _DOCUMENT.match(head[-1]) else _in_lines(lines):
        if isinstance(found, Skipped):
            yield found
            continue
        story = found[1]
        identity = story.namespace, story.uid, bool(story.revision) or story.end
        if identity not in newest or _age_order(newest[identity][1]) < _age_order(story):
            newest[identity] = found
    if not newest:
        raise BadInput(
            f'it has no line with a whole record whose event is "{JOB_RECORD}", and no item of '
            "`reconciler history -o json`. The leader logs those records, at the level info; give "
            "`kubectl logs` --tail=-1 if you select by label. If this is no log, end its name in "
            ".swf or .csv"
        )
    last = max(seconds_of(each.as_of or each.end) or 0 for _, each in newest.values())
    yield from jobs_of_all(newest.values(), last)


def jobs_of_all(stories: Iterable[tuple[int, Story]], last: float) -> Iterator[Job | Skipped]:
    """Yield the jobs of stories, each given with its line. `last` is the end of the trace."""
    namesakes = Counter[str]()
    for line, story in stories:
        namesakes[name := f"{story.namespace}/{story.name}"] += 1
        id_ = f"{name}#{namesakes[name]}" if namesakes[name] > 1 else name
        try:
            yield from jobs_of(story, id_, line, last)
        except ValueError as error:
            raise BadInput(f"line {line}: {error}") from error


def _age_order(story: Story) -> tuple[int, float]:
    return story.revision, seconds_of(story.as_of) or 0


def _in_lines(lines: Iterable[str]) -> Found:
    """Yield the record on each line that has one.

    What kubectl's --prefix and --timestamps put first is skipped.
    """
    for line, text in enumerate(lines, 1):
        if _RECORD.search(text):
            try:
                yield line, _DECODER.decode(text[max(text.find("{"), 0) :])
            except msgspec.ValidationError as error:
                raise bad_record(line, error) from error
            except (msgspec.DecodeError, RecursionError) as error:
                yield Skipped("?", line, f"its record is cut short or garbled: {error}")


def _in_document(text: str) -> Found:
    """Yield the records in JSON values: replies, lists or single records, as jq prints them."""
    decoder, end = json.JSONDecoder(), 0
    line, place = 1, 0
    while start := _NOT_SPACE.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise BadInput(f"line {error.lineno}: it is not whole JSON: {error.msg}") from error
        except (ValueError, RecursionError) as error:
            raise BadInput(f"it is not JSON that can be read: {error}") from error
        items = value.get("items", [value]) if isinstance(value, dict) else value
        for item in items if isinstance(items, list) else [items]:
            if (found := text.find('"uid"', place, end)) >= 0:  # the decoder gives no positions
                line, place = line + text.count("\n", place, found), found + 1
            try:
                yield line, msgspec.convert(item, Story, strict=False)
            except msgspec.ValidationError as error:
                raise bad_record(line, error) from error


def bad_record(line: int, error: msgspec.ValidationError) -> BadInput:
    fault, _, path = str(error).partition(" - at `$.")
    return BadInput(": ".join(filter(None, (f"line {line}", path.rstrip("`"), fault))))
