"""How long recent work has waited. Only expected starts read it, and a new leader learns afresh."""

import math
from collections import OrderedDict, deque
from collections.abc import Hashable
from statistics import median_high

_MOST_KINDS, _KEPT = 4096, 16


class RecentWaits:
    def __init__(self) -> None:
        self._by_kind: OrderedDict[Hashable, deque[float]] = OrderedDict()

    def note(self, kind: Hashable, seconds: float) -> None:
        self._by_kind.setdefault(kind, deque(maxlen=_KEPT)).append(seconds)
        self._by_kind.move_to_end(kind)
        if len(self._by_kind) > _MOST_KINDS:
            self._by_kind.popitem(last=False)

    def usual(self, kind: Hashable, longer_than: float) -> float:
        """Return the median of the kind's waits that lasted longer, or infinity if none did."""
        longer = [each for each in self._by_kind.get(kind, ()) if each > longer_than]
        return median_high(longer) if longer else math.inf
