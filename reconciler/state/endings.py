"""When each pod and allocation in the ledger will end, as rows of arrays.

It is a cache of the ledger. Until it is first asked for it costs nothing, and then it takes in only
the entries that have changed.
"""

import math
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

import numpy as np

from reconciler.state.ledger import Entry, Ledger
from reconciler.state.nodes import Amounts, NodeTable
from reconciler.state.queues import Account, QuotaUsage


class Ending(NamedTuple):
    started: float
    by: float = math.inf  # a limit proves it
    # Seconds from the start, if there is an estimate; infinite for never.
    expected: float = math.nan
    evictable: bool = False  # it took reserved capacity as an opportunistic pod


class Endings:
    def __init__(
        self, ledger: Ledger, nodes: NodeTable, ending_of: Callable[[Entry], Ending]
    ) -> None:
        self._ledger, self._nodes, self._ending_of = ledger, nodes, ending_of
        self.reset()

    def reset(self) -> None:
        self._ledger.changed_keys = None
        self.rows: dict[Hashable, int] = {}
        self.keys: list[Hashable] = []
        self.account_codes: dict[Account | None, int] = {}
        self.codes_under: dict[QuotaUsage, list[int]] = {}  # of the accounts that each one counts
        self._columns, self._accounts = np.zeros(16, np.intp), np.zeros(16, np.intp)
        self._amounts: Amounts = np.zeros((len(self._nodes.rows), 16), np.int64)
        self._times = np.zeros((len(Ending._fields), 16))

    def update(self, keys: Iterable[Hashable]) -> None:
        """Have these entries read again, since their account or time limit has changed."""
        if self._ledger.changed_keys is not None:
            self._ledger.changed_keys.update(dict.fromkeys(keys))

    def current(self) -> tuple[np.ndarray, np.ndarray, Amounts, np.ndarray]:
        """Return each entry's node column, account code, amounts and Ending, in `keys` order."""
        outdated = self._ledger.changed_keys is None or len(self._amounts) != len(self._nodes.rows)
        if outdated or len(self.account_codes) > 4 * len(self.keys) + 1024:
            self.reset()
        changed: Iterable[Hashable] | None = self._ledger.changed_keys
        self._ledger.changed_keys = {}
        for key in self._ledger.entries if changed is None else changed:
            entry = self._ledger.entries.get(key)
            if entry is not None and entry.node is not None:
                self._put(key, entry, self._nodes.columns[entry.node])
            elif key in self.rows:
                self._drop(key)
        used = slice(len(self.keys))
        return (
            self._columns[used],
            self._accounts[used],
            self._amounts[:, used],
            self._times[:, used],
        )

    def _put(self, key: Hashable, entry: Entry, column: int) -> None:
        row = self.rows.setdefault(key, len(self.keys))
        if row == len(self.keys):
            self.keys.append(key)
            if row == len(self._columns):
                self._columns, self._accounts, self._amounts, self._times = (
                    np.concatenate((each, each), axis=-1) for each in self._arrays
                )
        codes, account = self.account_codes, entry.app.account if entry.app else None
        for quota in account.quotas if account and account not in codes else ():
            self.codes_under.setdefault(quota, []).append(len(codes))
        self._columns[row] = column
        self._accounts[row] = codes.setdefault(account, len(codes))
        self._amounts[:, row] = [entry.requests.get(name, 0) for name in self._nodes.rows]
        self._times[:, row] = self._ending_of(entry)

    def _drop(self, key: Hashable) -> None:
        row, moved = self.rows.pop(key), self.keys.pop()
        if row < (last := len(self.keys)):
            self.keys[row], self.rows[moved] = moved, row
            for each in self._arrays:
                each[..., row] = each[..., last]

    @property
    def _arrays(self) -> tuple[np.ndarray, ...]:
        return self._columns, self._accounts, self._amounts, self._times
