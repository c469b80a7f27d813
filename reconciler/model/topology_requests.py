"""Which members a gang wants in one domain, in our spelling, Kueue's and KAI's.

Kueue's annotations begin with `kueue.x-k8s.io/podset-`. They apply to the pod's own group, or to
all groups with one `group-name`. They do not tie a Deployment's replicas together, since Kueue
places each by itself.

- `required-topology` and `preferred-topology` are as ours.
- `slice-required-topology` with `slice-size`, or `slice-required-topology-constraints`, makes
  segments of the group.
- With `unconstrained-topology: "true"`, the group is not placed compactly by default.

KAI's begin with `kai.scheduler/`.

- `topology-required-placement` and `topology-preferred-placement` apply to the whole gang.
- `segment-topology-required-placement` or `segment-topology-preferred-placement`, with
  `segment-size`, makes segments of the group.

The `schedulingConstraints.topology` of Kubernetes' own PodGroup applies to the whole gang.
`Topology` and `HyperNode` objects are not read.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec

from reconciler.model import keys
from reconciler.model.config.findings import quote
from reconciler.model.config.values import duration
from reconciler.model.memo import remembered
from reconciler.model.meta import is_qualified_name

OWN_GROUP = ""
_KUEUE, _KAI = "kueue.x-k8s.io/podset-", "kai.scheduler/"
_UNCONSTRAINED, _SHARED_NAME = _KUEUE + "unconstrained-topology", _KUEUE + "group-name"
_NESTED = _KUEUE + "slice-required-topology-constraints"
_MOST_NESTED = 3
RANK_OFFSET = "kueue.x-k8s.io/pod-index-offset"


class TopologyRequest(NamedTuple):
    said_by: str  # the annotation or field, for messages
    level: str | int  # a node label, or a tier, which counts from the narrowest level
    required: bool
    size: int = 0  # of a segment; 0 is all the members
    scope: str | None = None  # the whole gang, OWN_GROUP, or a name that groups share
    group: str | None = None  # whose request it is, if no pod or template says


class TopologyRequests(NamedTuple):
    requests: tuple[TopologyRequest, ...] = ()
    wait: float = 0  # for a preferred domain
    anywhere: bool = False  # not compact by default
    fault: str | None = None


NO_TOPOLOGY_REQUESTS = TopologyRequests()


class _Spelling(NamedTuple):
    key: str
    required: bool
    scope: str | None
    size_key: str | None = None


class _Slice(msgspec.Struct):
    topology: str
    size: int


_SPELLINGS = (
    _Spelling(keys.REQUIRED_TOPOLOGY, True, None),
    _Spelling(keys.PREFERRED_TOPOLOGY, False, None),
    _Spelling(keys.SEGMENT_TOPOLOGY, True, None, keys.SEGMENT_SIZE),
    _Spelling(_KUEUE + "required-topology", True, OWN_GROUP),
    _Spelling(_KUEUE + "preferred-topology", False, OWN_GROUP),
    _Spelling(_KUEUE + "slice-required-topology", True, OWN_GROUP, _KUEUE + "slice-size"),
    _Spelling(_KAI + "topology-required-placement", True, None),
    _Spelling(_KAI + "topology-preferred-placement", False, None),
    _Spelling(_KAI + "segment-topology-required-placement", True, OWN_GROUP, _KAI + "segment-size"),
    _Spelling(
        _KAI + "segment-topology-preferred-placement", False, OWN_GROUP, _KAI + "segment-size"
    ),
)
_SIZE_KEYS = tuple(dict.fromkeys(each.size_key for each in _SPELLINGS if each.size_key))
KEYS = frozenset(
    (
        *(each.key for each in _SPELLINGS),
        *_SIZE_KEYS,
        *(keys.TOPOLOGY_WAIT, _UNCONSTRAINED, _SHARED_NAME, _NESTED),
    )
)


def read_topology_requests(annotations: Mapping[str, str]) -> TopologyRequests:
    if KEYS.isdisjoint(annotations):
        return NO_TOPOLOGY_REQUESTS
    return _read(tuple((key, str(text)) for key, text in annotations.items() if key in KEYS))


def without_kueues(annotations: Mapping[str, str]) -> Mapping[str, str]:
    return {key: text for key, text in annotations.items() if not key.startswith(_KUEUE)}


def label_in(key: str, text: str) -> str:
    if not is_qualified_name(text):
        raise ValueError(f"{key} is {quote(text)}, and must be the key of a node label")
    return text


@remembered(1024)
def _read(pairs: tuple[tuple[str, str], ...]) -> TopologyRequests:
    given = {key: text.strip() for key, text in pairs}
    try:
        requests = (*_spelt(given), *_nested(given))
        anywhere = given.get(_UNCONSTRAINED, "").lower() == "true"
        if anywhere and (whole := [each for each in requests if not each.size]):
            raise ValueError(f"{_UNCONSTRAINED} contradicts {whole[0].said_by}")
        return TopologyRequests(requests, _wait(given.get(keys.TOPOLOGY_WAIT)), anywhere)
    except ValueError as error:
        return TopologyRequests(fault=str(error))


def _spelt(given: Mapping[str, str]) -> Iterator[TopologyRequest]:
    for sized in _SIZE_KEYS:
        level_keys = [each.key for each in _SPELLINGS if each.size_key == sized]
        if sized in given and given.keys().isdisjoint(level_keys):
            raise ValueError(f"{sized} needs {level_keys[0]} beside it")
    for key, required, scope, size_key in _SPELLINGS:
        if key not in given:
            continue
        if size_key and size_key not in given:
            raise ValueError(f"{key} needs {size_key} beside it")
        size = _size(size_key, given[size_key]) if size_key else 0
        shared = given.get(_SHARED_NAME) if key.startswith(_KUEUE) and not size else None
        yield TopologyRequest(key, label_in(key, given[key]), required, size, shared or scope)


def _nested(given: Mapping[str, str]) -> Iterator[TopologyRequest]:
    try:
        slices = msgspec.json.decode(given.get(_NESTED, "[]"), type=list[_Slice])
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"{_NESTED} is no JSON list of topology and size: {error}") from error
    if len(slices) > _MOST_NESTED:
        raise ValueError(f"{_NESTED} has {len(slices)} entries, and the limit is {_MOST_NESTED}")
    for each in slices:
        size = _size(f"a size in {_NESTED}", str(each.size))
        yield TopologyRequest(_NESTED, label_in(_NESTED, each.topology), True, size, OWN_GROUP)


def _size(key: str, text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10 and int(text)):
        raise ValueError(f"{key} is {quote(text)}, and must be a whole number above 0")
    return int(text)


def _wait(text: str | None) -> float:
    try:
        return duration(text) if text else 0
    except ValueError as error:
        raise ValueError(f"{keys.TOPOLOGY_WAIT}: {error}") from error
