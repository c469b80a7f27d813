"""The lines that a recording has beside jobs' records.

A recording has one JSON object a line, and is only ever appended to. A line with no `event` is a
job's record. Of two with one `namespace`, `uid` and `submit`, the higher `revision` holds, and one
whose `state` is `Merged` has proved to be a part of another. Later releases read a recording whole:
a field is added with a default, and none changes its meaning.
"""

import msgspec
from msgspec import Struct

from reconciler.model.history import Count, Moment, Quantities

FIRST_BYTES = b'{"event":"recording"'  # of a heartbeat, and so of the file
MERGED = "Merged"  # the state of a job that has proved to be a part of another


class _Dated(Struct, gc=False, omit_defaults=True, rename="camel", tag_field="event"):
    at: Moment
    """The time from which it holds."""


class Heartbeat(_Dated, tag="recording"):
    """The event `recording`, which is the first line, and comes again every 30 s."""

    cluster: str
    """A digest of the cluster's identity, so that no other cluster is appended."""
    key: str = ""
    """A digest of the key that has replaced the names, if one has."""
    unseen_since: Moment | None = None
    """The recorder may have missed changes from this time until now."""


class NodeRecord(_Dated, tag="node"):
    """The event `node`: a node has come, changed or gone."""

    name: str
    """The node's name."""
    allocatable: Quantities = {}
    """As in its status."""
    labels: dict[str, str] = {}
    """All its labels."""
    taints: tuple[tuple[str, str, str], ...] = ()
    """The key, value and effect of each. A cordon is one."""
    gone: bool = False
    """It has been deleted."""


class DaemonsRecord(_Dated, tag="daemons"):
    """The event `daemons`: what DaemonSets' pods and static pods, which are no jobs, take."""

    name: str
    """The node's name."""
    requests: Quantities = {}
    """The sum of their requests."""

    @property
    def gone(self) -> bool:
        return not self.requests


class NamespaceRecord(_Dated, tag="namespace"):
    """The event `namespace`: its labels, and what YuniKorn's annotations say of its queue."""

    name: str
    """The namespace's name."""
    labels: dict[str, str] = {}
    """All its labels."""
    parent_queue: str = ""
    """From `parentqueue`."""
    max: Quantities = {}
    """From `namespace.quota`."""
    guaranteed: Quantities = {}
    """From `namespace.guaranteed`."""
    max_applications: Count = 0
    """From `namespace.maxApps`."""
    gone: bool = False
    """It has been deleted."""


ObjectRecord = NodeRecord | DaemonsRecord | NamespaceRecord
read_entry = msgspec.json.Decoder(Heartbeat | ObjectRecord).decode
