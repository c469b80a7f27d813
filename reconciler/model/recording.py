"""The lines that a recording has beside jobs' records (`history.py`), which have no `event`.

A recording is one JSON object a line, and is only ever appended to. It begins with a heartbeat. Of
two records of a job with one namespace, `uid` and `submit`, the later holds. Later releases must
read it whole: add fields with defaults, and never change one's meaning.
"""

import msgspec
from msgspec import Struct

from reconciler.model.history import Count, Moment, Quantities

FIRST_BYTES = b'{"event":"recording"'  # of a heartbeat, and so of the file
MERGED = "Merged"  # the state of a job that has proved to be a part of another


class _Dated(Struct, gc=False, omit_defaults=True, rename="camel", tag_field="event"):
    at: Moment


class Heartbeat(_Dated, tag="recording"):
    """The recorder ran at this time."""

    cluster: str  # a digest, so that no other cluster is appended
    key: str = ""  # a digest of the key that has replaced the names, if one has
    unseen_since: Moment | None = None  # it has missed the changes from then until now


class NodeRecord(_Dated, tag="node"):
    """A node, from this time on."""

    name: str
    allocatable: Quantities = {}
    labels: dict[str, str] = {}
    taints: tuple[tuple[str, str, str], ...] = ()  # key, value and effect. A cordon is one.
    gone: bool = False


class DaemonsRecord(_Dated, tag="daemons"):
    """What the pods of DaemonSets and static pods take of a node, from this time on."""

    name: str
    requests: Quantities = {}

    @property
    def gone(self) -> bool:
        return not self.requests


class NamespaceRecord(_Dated, tag="namespace"):
    """A namespace's labels, and what YuniKorn's annotations on it say of its queue."""

    name: str
    labels: dict[str, str] = {}
    parent_queue: str = ""
    max: Quantities = {}
    guaranteed: Quantities = {}
    max_applications: Count = 0
    gone: bool = False


ObjectRecord = NodeRecord | DaemonsRecord | NamespaceRecord
read_entry = msgspec.json.Decoder(Heartbeat | ObjectRecord).decode
