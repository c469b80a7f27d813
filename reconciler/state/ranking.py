"""The first of a set of things whose ranks keep changing."""

import heapq
from collections.abc import Hashable, Iterator
from itertools import count
from typing import Generic, TypeVar

SortKey = tuple[float, ...]
T = TypeVar("T", bound=Hashable)

_arrivals = count()


class Ranking(Generic[T]):
    """Items by rank, of which the least is `first`. Of equal ranks, the earlier put wins."""

    __slots__ = ("_heap", "_places", "first")

    def __init__(self) -> None:
        self.first: T | None = None
        self._places: dict[T, tuple[SortKey, int, T]] = {}
        self._heap: list[tuple[SortKey, int, T]] = []  # outdated places too, but never on top

    def __iter__(self) -> Iterator[T]:
        return iter(self._places)

    @property
    def least(self) -> SortKey:
        """Return the rank of the first item."""
        return self._heap[0][0]

    def put(self, item: T, rank: SortKey) -> None:
        place = self._places[item] = rank, next(_arrivals), item
        if item is self.first:
            heapq.heapreplace(self._heap, place)
        else:
            heapq.heappush(self._heap, place)
        self._tidy()

    def discard(self, item: T) -> bool:
        """Remove an item, and return whether it was there."""
        if self._places.pop(item, None) is None:
            return False
        self._tidy()
        return True

    def _tidy(self) -> None:
        heap, places = self._heap, self._places
        if len(heap) > 2 * len(places) + 16:
            heap[:] = places.values()
            heapq.heapify(heap)
        while heap and places.get(heap[0][2]) is not heap[0]:
            heapq.heappop(heap)
        self.first = heap[0][2] if heap else None
