"""Reading the files that kubectl prints or applies."""

from pathlib import Path

import orjson
import yaml

from reconciler.model.config.calendar import Calendar
from reconciler.model.config.calendar_checks import collisions
from reconciler.model.config.document import MAX_BYTES as MAX_CONFIG_BYTES
from reconciler.model.config.files import read_file
from reconciler.model.config.validate import DEFAULT_TEXT
from reconciler.model.json import Json
from reconciler.simulation.jobs import BadInput

MAX_BYTES = 512 << 20
"""A file of nodes or manifests."""
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read_objects(path: Path) -> list[Json]:
    """Return the objects in a YAML or JSON file, with lists unwrapped.

    Each object has a kind and a name.
    """
    content = _read(path, MAX_BYTES)
    if len(content) > MAX_BYTES:
        raise BadInput(f"{path}: it is over the limit of {MAX_BYTES >> 20} MiB")
    try:
        text = content.decode("utf-8-sig")
        is_json = path.suffix.lower() == ".json"
        documents = [orjson.loads(text)] if is_json else list(yaml.load_all(text, _LOADER))
    except UnicodeDecodeError as error:
        raise BadInput(f"{path}: it is not UTF-8 text; save it as UTF-8") from error
    except (ValueError, yaml.YAMLError) as error:
        raise BadInput(f"{path}: {' '.join(str(error).split())}") from error
    objects = []
    for document in filter(None, documents):
        match document:
            case {"items": list(items)}:
                kind = str(document.get("kind", "")).removesuffix("List")
                objects += [_named(path, each, kind) for each in items]
            case _:
                objects.append(_named(path, document, ""))
    if not objects:
        raise BadInput(f"{path}: there is no object in it")
    return objects


def _named(path: Path, obj: object, kind_of_list: str) -> Json:
    match obj:
        case {"metadata": {"name": str()}} if isinstance(obj, dict):
            if isinstance(kind := obj.get("kind", kind_of_list), str) and kind:
                return obj | {"kind": kind}
    raise BadInput(f"{path}: each object needs kind and metadata.name, as `-o yaml` prints them")


def read_queues(path: Path) -> tuple[str, list[str]]:
    """Return the queues.yaml in any file that `reconciler validate` takes, and its warnings."""
    report = read_file(_read(path, MAX_CONFIG_BYTES))
    if report.partition is None:
        raise BadInput("\n".join(f"{path}: {error}" for error in report.errors))
    if not report.has_queues:
        raise BadInput(f"{path}: it is a calendar, and has no queues; give it as --calendar")
    return report.partition.text or DEFAULT_TEXT, [f"{path}: {each}" for each in report.warnings]


def read_calendar(path: Path) -> tuple[str, Calendar, list[str]]:
    """Return the calendar.yaml in a file that `validate` takes, its windows and its warnings."""
    report = read_file(_read(path, MAX_CONFIG_BYTES))
    faults = list(map(str, (*report.errors, *collisions(report.calendar, now=0, nodes=None))))
    if faults or not report.calendar_text:
        causes = faults or ["it has no windows, and no key calendar.yaml"]
        raise BadInput("\n".join(f"{path}: {cause}" for cause in causes))
    return report.calendar_text, report.calendar, [f"{path}: {each}" for each in report.warnings]


def _read(path: Path, most: int) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(most + 1)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from error
