"""For how long capacity is kept on the word of a namespace that the operator does not trust.

Another scheduler's pod may be about to take a node, or may never come. So each namespace has a
credit of time, which runs down while capacity is kept for any of its pods and grows back while none
is. When it runs out, those pods are believed no more.

Such capacity is never kept from work that is within its queue's guarantee.
"""

import math
from dataclasses import dataclass, field

FULL_SECONDS = 300.0
_REGROWTH = 1 / 3  # so capacity is kept for at most a quarter of the time


@dataclass(slots=True)
class _Balance:
    seconds: float
    at: float
    pods: set[str] = field(default_factory=set)

    def advance(self, now: float) -> None:
        change = (now - self.at) * (-1 if self.pods else _REGROWTH)
        self.seconds, self.at = min(max(self.seconds + change, 0), FULL_SECONDS), now


class Credit:
    def __init__(self) -> None:
        self._balances: dict[str, _Balance] = {}  # by namespace

    def draw(self, namespace: str, uid: str, now: float) -> None:
        balance = self._balances.setdefault(namespace, _Balance(FULL_SECONDS, now))
        balance.advance(now)
        balance.pods.add(uid)

    def release(self, namespace: str, uid: str, now: float) -> None:
        if balance := self._balances.get(namespace):
            balance.advance(now)
            balance.pods.discard(uid)

    def runs_out(self, namespace: str) -> float:
        balance = self._balances.get(namespace)
        return balance.at + balance.seconds if balance and balance.pods else math.inf

    def forget(self, namespace: str) -> None:
        self._balances.pop(namespace, None)
