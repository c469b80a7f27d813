"""The stories that are kept, and the part of the store in which each one is.

A write replaces one part with the stories that it still has and those that are new. A story's older
copies stay in their parts until those are written again, so no story is ever in none. Only the
watch makes a story count as stored, on the leader as on a standby.
"""

import heapq
from collections.abc import Iterable, MutableMapping
from sys import intern

from msgspec import Struct

from reconciler.model.history import MAX_PARTS, PART_BYTES, Story, read_story, seconds_of

MAX_ENDED = 25_000
"""Jobs in the history that have ended. Those that ended first are dropped."""
MAX_BYTES = MAX_PARTS * PART_BYTES * 5 // 6
"""All records of the history. It is less than the ConfigMaps can take, so that one of them always
has space. A gang of four takes about 0.9 kB."""
MAX_OPEN_BYTES = MAX_BYTES // 3
"""The part of that for jobs which have not ended: about 17,000. Further ones are listed, but a
failover loses their waits so far, and a restart also their pods that are gone."""
_LEAST_BYTES = 900  # that a story counts for, which bounds how many one step reads or writes


class StoredStory(Struct, eq=False, gc=False):
    """A story as JSON, with the fields by which it is found."""

    id: str
    key: str
    namespace: str
    name: str
    kind: str
    user: str
    queue: str
    state: str
    submitted: float
    end: float | None
    revision: int
    as_of: float
    text: bytes
    size: int
    is_own: bool = False  # this process has written it
    part: int | None = None

    @property
    def story(self) -> Story:
        return read_story(self.text)

    @property
    def age_order(self) -> tuple[int, float]:
        return self.revision, self.as_of


def id_of(namespace: str, uid: str) -> str:
    """Return a story's id. A pod can give any UID for its job, but no other namespace."""
    return f"{namespace}/{uid[:253]}"


def row_of(story: Story, text: bytes) -> StoredStory:
    return StoredStory(
        id=id_of(story.namespace, story.uid),
        key=story.key,
        namespace=intern(story.namespace),
        name=story.name,
        kind=intern(story.kind),
        user=intern(story.user),
        queue=intern(story.queue),
        state=intern(story.state),
        submitted=story.submit.timestamp(),
        end=seconds_of(story.end),
        revision=story.revision,
        as_of=seconds_of(story.as_of) or 0,
        text=text,
        size=max(len(text) + 1, _LEAST_BYTES),
    )


class Archive:
    def __init__(self) -> None:
        # The newest version of each, stored or not.
        self.rows: MutableMapping[str, StoredStory] = {}
        self.unsaved: dict[str, StoredStory] = {}
        # The stories by part and id: only their newest stored versions.
        self.parts: dict[int, dict[str, StoredStory]] = {}
        self.part_count = 0  # with those that should be there, and are not
        self.stale: set[int] = set()  # parts that are to be written even if nothing is new
        self.horizon = 0.0  # the last end of a job that has been dropped
        self.open_bytes = 0
        self.problem: tuple[float, str] | None = None  # the last, and when it was seen
        self._stored: dict[str, StoredStory] = {}
        self._ends: list[tuple[float, str]] = []  # a lazy heap
        self._ended = self._bytes = self._head = 0

    def next_revision(self, id_: str) -> int:
        """Return one more than the stored revision, so that a deposed leader's drafts lose."""
        stored, newest = self._stored.get(id_), self.rows.get(id_)
        return max(stored.revision + 1 if stored else 1, newest.revision if newest else 1)

    def add(self, row: StoredStory) -> None:
        """Queue a story to be stored, and drop the oldest ones if the archive is full."""
        self._set(row.id, row)
        self.unsaved[row.id] = row
        while self._ends and (self._ended > MAX_ENDED or self._bytes > MAX_BYTES):
            self._drop_oldest()

    def forget(self, id_: str) -> None:
        """Drop a story, also from the store."""
        if (stored := self._stored.get(id_)) and stored.part is not None:
            self.stale.add(stored.part)
        self._drop(id_)

    def put_part(self, number: int, rows: Iterable[StoredStory], horizon: float) -> None:
        """Take in a part's present stories. Any that it had and now lacks, its writer dropped."""
        before, self.parts[number] = self.parts.get(number, {}), {}
        self.part_count = max(self.part_count, number + 1)
        self.stale.discard(number)
        for id_ in before:
            del self._stored[id_]
        for row in rows:
            self._store(number, row)
        for id_ in before.keys() - self._stored.keys() - self.unsaved.keys():
            self._set(id_, None)
        self.horizon = max(self.horizon, horizon)
        while self._ends and self._ends[0][0] < self.horizon:
            self._drop_oldest()

    def lose_part(self, number: int) -> int:
        """Have a lost part's stories stored again, and return how many this process knows."""
        rows, self.parts[number] = self.parts.get(number, {}), {}
        self.part_count = max(self.part_count, number + 1)
        self.stale.add(number)
        for id_, row in rows.items():
            del self._stored[id_]
            self.unsaved.setdefault(id_, row)
        return len(rows)

    def next_write(self) -> tuple[int, list[StoredStory]]:
        """Return the number of the part to write, and all the stories that it is to have."""
        number = self._head = min(self.stale) if self.stale else self._part_with_space()
        rows, free = dict(self.parts.get(number, {})), self._free(number)
        for id_, row in self.unsaved.items():
            free += rows[id_].size - row.size if id_ in rows else -row.size
            if free < 0:
                break
            rows[id_] = row
        return number, list(rows.values())

    def _part_with_space(self) -> int:
        if self._free(self._head) >= PART_BYTES // 8:
            return self._head
        best = max(self.parts, key=self._free)
        is_enough = self._free(best) >= PART_BYTES // 2 or self.part_count == MAX_PARTS
        return best if is_enough else self.part_count

    def _free(self, number: int) -> int:
        return PART_BYTES - sum(row.size for row in self.parts.get(number, {}).values())

    def _store(self, number: int, row: StoredStory) -> None:
        if (other := self._stored.get(row.id)) is not None:
            assert other.part is not None
            # Of equal copies, every replica must rely on the same one.
            if (other.age_order, -other.part) >= (row.age_order, -number):
                return
            del self.parts[other.part][row.id]
        row.part = number
        self.parts[number][row.id] = self._stored[row.id] = row
        newest = self.rows.get(row.id)
        if newest is None or newest.text == row.text or newest.age_order < row.age_order:
            self.unsaved.pop(row.id, None)
            self._set(row.id, row)

    def _drop_oldest(self) -> None:
        end, id_ = heapq.heappop(self._ends)
        if (row := self.rows.get(id_)) and row.end == end:
            self.horizon = max(self.horizon, end)
            self._drop(id_)

    def _drop(self, id_: str) -> None:
        self._set(id_, None)
        self.unsaved.pop(id_, None)
        if (stored := self._stored.pop(id_, None)) and stored.part is not None:
            del self.parts[stored.part][id_]

    def _set(self, id_: str, row: StoredStory | None) -> None:
        if (old := self.rows.get(id_)) is row:
            return
        for each, sign in ((old, -1), (row, 1)):
            if each is not None:
                self._bytes += sign * each.size
                self.open_bytes += sign * each.size * (each.end is None)
                self._ended += sign * (each.end is not None)
        if row is None:
            del self.rows[id_]
            return
        self.rows[id_] = row
        if row.end is not None and not (old and old.end == row.end):
            heapq.heappush(self._ends, (row.end, id_))
