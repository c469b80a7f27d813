"""The one way to try a change to the cluster and undo it. Neither emits a signal."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Self

from reconciler.model.pod import Occupant
from reconciler.state.ledger import Ledger


class Trial:
    """A change to the ledger that is undone when its `with` block ends.

    The ledger must not be entered meanwhile.
    """

    def __init__(self, ledger: Ledger, without: Iterable[Hashable] = ()) -> None:
        self.removed: dict[Hashable, None] = {}
        self._ledger = ledger
        self._hidden: Mapping[Hashable, int] = {}
        self._assumed: list[tuple[Occupant, int]] = []
        for key in without:
            self.remove(key)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.forget(len(self._assumed))
        for key in list(self.removed):
            self.restore(key)
        if self._hidden:
            self.hide_only({})

    def remove(self, key: Hashable) -> bool:
        """Take a pod or allocation out, and return whether that makes a difference."""
        entry = self._ledger.entries.get(key)
        if entry is None or key in self.removed or self._ledger.is_orphaned(entry):
            return False
        self._ledger.count(entry, -1)
        self.removed[key] = None
        return True

    def restore(self, key: Hashable) -> None:
        del self.removed[key]
        self._ledger.count(self._ledger.entries[key], 1)

    def hide_only(self, columns: Mapping[Hashable, int]) -> None:
        """Hide these entries, and no others, from rules and claims. Their size is still counted."""
        for some, but, sign in ((self._hidden, columns, 1), (columns, self._hidden, -1)):
            for key, column in some.items():
                if key not in but:
                    entry = self._ledger.entries[key]
                    self._ledger.count_presence(entry.occupant, column, sign, entry.terminating)
        self._hidden = columns

    def assume(self, occupant: Occupant, column: int) -> None:
        """Have other pods' rules and claims see a pod on a node. Its size is not counted."""
        self._ledger.count_presence(occupant, column, 1)
        self._assumed.append((occupant, column))

    def forget(self, count: int) -> None:
        """Take back the pods that were assumed last."""
        for _ in range(count):
            self._ledger.count_presence(*self._assumed.pop(), -1)
