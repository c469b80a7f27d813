"""Reading what `reconciler record` writes: jobs' records, with the cluster around them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import msgspec
import orjson

from reconciler.model import keys
from reconciler.model.history import Story
from reconciler.model.json import Json
from reconciler.model.recording import (
    MERGED,
    DaemonsRecord,
    Heartbeat,
    NamespaceRecord,
    NodeRecord,
    ObjectRecord,
)
from reconciler.model.resources import Resources, excess, format_resources, parse_resources
from reconciler.sandbox.nodes import ready_node
from reconciler.simulation.job_log import bad_record, jobs_of_all
from reconciler.simulation.jobs import BadInput, Job, Skipped, torn
from reconciler.simulation.node_changes import NodeChange

_HEAD_START_SECONDS = 1  # of the jobs that were running, over those that were waiting


class _Tagged(msgspec.Struct):
    event: str | None = None


_TAG = msgspec.json.Decoder(_Tagged)
_STORY = msgspec.json.Decoder(Story, strict=False)
_ENTRY = msgspec.json.Decoder(Heartbeat | ObjectRecord, strict=False)


@dataclass(slots=True)
class Recording:
    """What a recording has beside its jobs. Times are Unix seconds."""

    began: float = 0
    ended: float = 0
    unseen_seconds: float = 0  # in which the recorder was down or had lost its watch
    is_anonymous: bool = False
    nodes: list[Json] = field(default_factory=list)  # when it began
    node_changes: list[NodeChange] = field(default_factory=list)
    namespaces: list[Json] = field(default_factory=list)  # as each last was


def is_heartbeat(text: str) -> bool:
    try:
        return _TAG.decode(text).event == "recording"
    except (msgspec.DecodeError, RecursionError):
        return False


def read_recording(
    lines: Iterable[str], warn: Callable[[str], None]
) -> tuple[Recording, list[Job | Skipped]]:
    recording, stories = Recording(), dict[object, tuple[int, Story]]()
    nodes, namespaces = list[NodeRecord | DaemonsRecord](), dict[str, NamespaceRecord]()
    for line, record in _records(lines, warn):
        match record:
            case Story():
                identity = record.namespace, record.uid, record.submit
                if identity not in stories or stories[identity][1].revision <= record.revision:
                    stories[identity] = line, record
            case Heartbeat():
                _note_heartbeat(recording, record)
            case NamespaceRecord():
                namespaces |= {} if record.gone else {record.name: record}
            case _:
                nodes.append(record)
    changes = list(_node_changes(nodes))
    first = {each.name: each.node for each in changes if each.at <= recording.began}
    recording.nodes = list(filter(None, first.values()))
    recording.node_changes = [each for each in changes if each.at > recording.began]
    recording.namespaces = list(map(_namespace, namespaces.values()))
    kept = [each for each in stories.values() if each[1].state != MERGED]
    times = (story.as_of.timestamp() for _, story in kept if story.as_of)
    recording.ended = max(recording.ended, max(times, default=0))
    found = jobs_of_all(kept, recording.ended)
    since = (_since(recording.began, each) if isinstance(each, Job) else each for each in found)
    return recording, [each for each in since if each is not None]


def _records(
    lines: Iterable[str], warn: Callable[[str], None]
) -> Iterator[tuple[int, Story | Heartbeat | ObjectRecord]]:
    for line, text in enumerate(lines, 1):
        if not text.strip():
            continue
        try:
            record = (_ENTRY if _TAG.decode(text).event else _STORY).decode(text)
            for amounts in ("allocatable", "requests", "max", "guaranteed"):
                parse_resources(getattr(record, amounts, None))
        except msgspec.ValidationError as error:
            raise bad_record(line, error) from error
        except (msgspec.DecodeError, RecursionError) as error:
            if text.endswith(("\n", "\r")):
                raise BadInput(f"line {line}: {error}; mend or delete that line") from error
            warn(torn(line, error))
        except ValueError as error:
            raise BadInput(f"line {line}: {error}") from error
        else:
            yield line, record


def _note_heartbeat(recording: Recording, beat: Heartbeat) -> None:
    at = beat.at.timestamp()
    recording.began, recording.ended = min(recording.began or at, at), max(recording.ended, at)
    recording.is_anonymous |= bool(beat.key)
    if beat.unseen_since is not None:
        recording.unseen_seconds += max(at - beat.unseen_since.timestamp(), 0)


def _node_changes(records: Sequence[NodeRecord | DaemonsRecord]) -> Iterator[NodeChange]:
    """Yield each change in what a node offers, which is what its daemons leave.

    Its first daemons count from its arrival.
    """
    records, nodes = sorted(records, key=lambda each: each.at), dict[str, NodeRecord]()
    daemons = {
        each.name: parse_resources(each.requests)
        for each in reversed(records)
        if isinstance(each, DaemonsRecord)
    }
    for each in records:
        if isinstance(each, NodeRecord):
            nodes[each.name] = each
        elif (taken := parse_resources(each.requests)) != daemons[each.name]:
            daemons[each.name] = taken
        else:
            continue
        if (node := nodes.get(each.name)) and (node is each or not node.gone):
            now = None if node.gone else _node(node, daemons.get(each.name, {}))
            yield NodeChange(each.at.timestamp(), each.name, now)


def _node(record: NodeRecord, daemons: Resources) -> Json:
    free = {"pods": 0} | excess(parse_resources(record.allocatable), daemons)
    node = ready_node(record.name, format_resources(free))
    taints = [{"key": key, "value": value, "effect": how} for key, value, how in record.taints]
    meta = {"name": record.name, "labels": record.labels}
    return node | {"metadata": meta, "spec": {"taints": taints} if taints else {}}


def _namespace(record: NamespaceRecord) -> Json:
    said = {
        "parentqueue": record.parent_queue,
        "namespace.quota": record.max and orjson.dumps(record.max).decode(),
        "namespace.guaranteed": record.guaranteed and orjson.dumps(record.guaranteed).decode(),
        "namespace.maxApps": record.max_applications,
    }
    annotations = {keys.YUNIKORN_PREFIX + key: str(text) for key, text in said.items() if text}
    meta = {"name": record.name, "labels": record.labels, "annotations": annotations}
    return {"kind": "Namespace", "metadata": meta}


def _since(began: float, job: Job) -> Job | None:
    """Return what was left of the job when the recording began, if anything was."""
    if job.submit >= began:
        return job
    start = job.submit if job.started is None else job.started
    if job.never_ran or start >= began:
        since = job.submit if job.waits_since is None else job.waits_since
        return replace(job, submit=began, waits_since=since)
    if (spent := began - start) >= job.run:
        return None
    spent -= _HEAD_START_SECONDS
    # The largest go first, since those whose nodes are not known have to be packed again.
    devices = sum(amount for name, amount in job.requests.items() if "/" in name)
    return replace(
        job,
        submit=began - _HEAD_START_SECONDS,
        run=job.run - spent,
        limit=job.limit and max(job.limit - spent, 1),
        sequence=-(devices * 10**6 + job.requests.get("cpu", 0)),
        waits_since=None,
        held_until=None,
        was_running=True,
    )
