"""Which nodes a pod's tolerations open to it. The cost follows the taints that they match."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from reconciler.model.node import Taint, Toleration
from reconciler.state.nodes import Amounts, NodeTable

Tolerations = tuple[Toleration, ...]


class TaintIndex:
    """The nodes by taint. It is valid until a node changes."""

    def __init__(self, nodes: NodeTable) -> None:
        self._columns: dict[Taint, list[int]] = {}
        self._candidates: dict[tuple[str, str | None], list[Taint]] = {}  # None is any value
        self._matches: dict[Toleration, list[Taint]] = {}
        self._width = nodes.width
        for column, node in enumerate(nodes.nodes):
            for taint in node.taints if node else ():
                self._columns.setdefault(taint, []).append(column)
        for taint in self._columns:
            for key in ((taint.key, taint.value), (taint.key, None), ("", None)):
                self._candidates.setdefault(key, []).append(taint)
        self._all = {soft: self.count(self._columns, soft=soft) for soft in (False, True)}

    def of_use(self, tolerations: Tolerations) -> Tolerations:
        """Return the tolerations that match some taint."""
        return tuple(filter(self._matching, tolerations)) if self._columns else ()

    def untolerated(self, tolerations: Tolerations, *, soft: bool) -> Amounts:
        """Count each node's untolerated taints: PreferNoSchedule if `soft`, else the others."""
        borne = {taint for each in tolerations for taint in self._matching(each)}
        return self._all[soft] - self.count(borne, soft=soft) if borne else self._all[soft]

    def count(self, taints: Iterable[Taint], *, soft: bool) -> Amounts:
        alike = (each for each in taints if (each.effect == "PreferNoSchedule") is soft)
        columns = [column for each in alike for column in self._columns.get(each, ())]
        return np.bincount(np.array(columns, np.intp), minlength=self._width)

    def _matching(self, toleration: Toleration) -> list[Taint]:
        if toleration.operator == "Equal":
            candidates = self._candidates.get((toleration.key, toleration.value), ())
            return list(filter(toleration.tolerates, candidates))
        if (
            candidates := self._candidates.get((toleration.key, None), ())
        ) and toleration not in self._matches:
            self._matches[toleration] = list(filter(toleration.tolerates, candidates))
        return self._matches.get(toleration, [])


def taint_index(nodes: NodeTable) -> TaintIndex:
    return nodes.memo("taints", partial(TaintIndex, nodes))
