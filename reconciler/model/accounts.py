"""The accounts' ConfigMap. Each key of its binaryData is gzipped JSON."""

import base64
import gzip
import io
import zlib
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime
from typing import Annotated, NamedTuple, TypeVar

import msgspec

MAX_DAYS = 92
"""Days in the accounts. The oldest are dropped."""
MAX_NAMED = 1000
"""Rows of queue, user and namespace in a day of the accounts. Those that used least become the user
`(others)`."""
MAX_QUEUES = 4000
"""Further rows in a day, for the users past those. Those that used least become the queue
`(others)`. The day's sum stays right."""
MAX_BYTES = 900 << 10
"""The accounts, gzipped. The oldest days are dropped. With 1,000 users on each day, about a month
fits."""
MAX_PART_BYTES = 300 << 10
"""One key of the accounts, gzipped."""
OTHERS = "(others)"
DAY_SECONDS = 86_400
STATE_KEY = "state.json.gz"
_SUFFIX = ".json.gz"
_MAX_UNPACKED_BYTES = 16 << 20

T = TypeVar("T")
Amount = Annotated[float, msgspec.Meta(ge=0, le=1e30)]


class Payer(NamedTuple):
    queue: str
    user: str
    namespace: str = ""  # unknown for what formats 1 and 2 have stored


Totals = dict[Payer, dict[str, float]]  # amounts times seconds, by resource and by RESOURCE@MODEL


class AccountRow(msgspec.Struct, array_like=True):
    """What one user has used in one queue on one day.

    `DAY.json.gz`, for a day in UTC, is a gzipped list of these in the `binaryData` of the ConfigMap
    `NAME-accounts`. Since format 2.
    """

    queue: str
    """The queue's path."""
    user: str
    """The user's name."""
    seconds: dict[str, Amount]
    """Amounts times seconds, by resource. `RESOURCE@MODEL` is a part of `RESOURCE`."""
    namespace: str = ""
    """Since format 3. Rows of format 2 are read with none."""


class Remembered(msgspec.Struct, rename="camel"):
    """The past usage of one queue's children or users."""

    half_life: Annotated[float, msgspec.Meta(ge=1)]
    """The queue's half-life, in seconds."""
    usage: dict[str, Amount]
    """The usage of each child or user, as a share of the cluster."""


class AccountsState(msgspec.Struct, rename="camel"):
    """How far the accounts have been counted, and the past usage for fair share.

    It is `state.json.gz` in the `binaryData` of the ConfigMap `NAME-accounts`. Since format 2.
    """

    through: Annotated[float, msgspec.Meta(ge=0, le=2**36)]
    """All usage before this time is counted."""
    typical_run: Amount = 60.0
    """The typical run time, in seconds."""
    shares: dict[str, Remembered] = {}
    """The past usage at the time `through`, by the path of a queue."""


def day_of(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).date().isoformat()


def key_of(day: str) -> str:
    return day + _SUFFIX


def day_in(key: str) -> str:
    """Return the day that a key names. Raises ValueError."""
    return date.fromisoformat(key.removesuffix(_SUFFIX)).isoformat()


def pack(value: object) -> str:
    return base64.b64encode(gzip.compress(msgspec.json.encode(value), 4, mtime=0)).decode()


def pack_within(make: Callable[[float], object]) -> str:
    """Pack what `make` returns, halving its bounds until it fits. Only long names need that."""
    part = 1.0
    while size_of(text := pack(make(part))) > MAX_PART_BYTES:
        part /= 2
    return text


def size_of(packed: str) -> int:
    return len(packed) * 3 // 4


def unpack(text: str, kind: type[T]) -> T:
    """Return the value in base64 of gzipped JSON. Raises ValueError."""
    try:
        with gzip.open(io.BytesIO(base64.b64decode(text))) as file:
            return msgspec.json.decode(file.read(_MAX_UNPACKED_BYTES), type=kind)
    except (OSError, EOFError, zlib.error, msgspec.DecodeError) as error:
        raise ValueError(str(error)) from error


def unpack_day(text: str) -> Totals:
    totals: Totals = {}
    for row in unpack(text, list[AccountRow]):
        add(totals, Payer(row.queue, row.user, row.namespace), row.seconds)
    return totals


def without_namespaces(totals: Totals) -> Totals:
    sums: Totals = {}
    for payer, seconds in totals.items():
        add(sums, Payer(payer.queue, payer.user), seconds)
    return sums


def pack_day(totals: Totals, is_accelerator: Callable[[str], bool]) -> str:
    def size(row: tuple[Payer, dict[str, float]]) -> tuple[float, float]:
        scarce = sum(n for name, n in row[1].items() if "@" not in name and is_accelerator(name))
        return scarce, row[1].get("cpu", 0)

    def largest(rows: Totals, most: int) -> set[Payer]:
        return set(rows if len(rows) <= most else dict(sorted(rows.items(), key=size)[::-1][:most]))

    def rows(part: float) -> list[AccountRow]:
        named = {payer: each for payer, each in totals.items() if payer.user != OTHERS}
        kept = {payer: named[payer] for payer in largest(named, int(MAX_NAMED * part))}
        by_queue: Totals = {}
        for payer in totals.keys() - kept.keys():
            add(by_queue, payer._replace(user=OTHERS), totals[payer])
        queues = largest(by_queue, int(MAX_QUEUES * part))
        for payer, seconds in by_queue.items():
            add(kept, payer if payer in queues else Payer(OTHERS, OTHERS), seconds)
        return [
            AccountRow(queue, user, {name: round(n, 3) for name, n in seconds.items()}, namespace)
            for (queue, user, namespace), seconds in sorted(kept.items())
        ]

    return pack_within(rows)


def add(totals: Totals, payer: Payer, amounts: Mapping[str, float], times: float = 1) -> None:
    row = totals.setdefault(payer, {})
    for name, amount in amounts.items():
        row[name] = row.get(name, 0) + amount * times


def by_model(seconds: Mapping[str, float]) -> dict[str, dict[str, float]]:
    """Split the seconds by model, with no overlap. What has no model is under the empty name."""
    parts: dict[str, dict[str, float]] = {}
    rest = {name: amount for name, amount in seconds.items() if "@" not in name}
    for name, amount in seconds.items():
        resource, _, model = name.partition("@")
        if model:
            parts.setdefault(model, {})[resource] = amount
            rest[resource] = rest.get(resource, 0) - amount
    # What rounding leaves of a resource that was all of some model is nothing.
    rest = {name: n for name, n in rest.items() if n > 0.01 + 1e-9 * seconds.get(name, 0)}
    return ({"": rest} if rest else {}) | parts
