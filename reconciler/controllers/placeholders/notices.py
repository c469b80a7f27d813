"""Which events a gang has had. A sync runs many times over, and each is sent once.

These events have the reason `GangScheduling`, and go to the gang's oldest pod unless the entry says
otherwise. Their actions are:

- `CreatingPlaceholders`: the first placeholders are being created.
- `PlaceholderAllocated`: all placeholders are bound.
- `GangReservationComplete`: every slot is secured.
- `HoldingWithoutPlaceholders`: the gang's capacity is kept without placeholders. A ResourceQuota
  cannot take them, the missing members need devices, or the gang is being preempted.
- `TaskGroupResized`: to a member whose size is not the declared one. It warns if that is larger.

The rest are warnings:

- `TaskGroupsError`: to a pod with a faulty annotation.
- `TaskGroupsWarning`: to a pod with an undeclared group, an unknown field, a bad policy parameter
  or a declaration that differs from the gang's.
- `TopologyWarning`: a preferred topology, or the wait for one, has no effect.
- `PlaceholderCreateFailed`: placeholders are refused, or keep failing on their nodes.
- `PlaceholderLimitReached`: autoscalers will not see the missing members.
- `GangIncomplete`: slots have lost their nodes, and no others are free.
- `GangExceedsGrant`: slots need more than the gang was granted, and wait their turn.
- `GangBelowMinimum`: a rigid gang that has started has lost members.
- `GangRecoveryTimeout`: the rest of that gang is being requeued.
- `GangYielded`: the gang gave its nodes to an older one, since each had what the other needs.
- `GangSchedulingFailed`: the timeout came before the gang was whole.
- `PlaceholderTimeOut`: the timeout freed slots for which no member came.

Each pod that is failed also gets an event with the reason `ApplicationFailed`.
"""

from collections.abc import Collection, Hashable


class GangEvents:
    __slots__ = ("_of_attempt", "_of_pod")

    def __init__(self) -> None:
        self._of_attempt: dict[Hashable, int] = {}  # and the number of the last that had it
        self._of_pod: dict[str, set[Hashable]] = {}

    def is_new_in(self, attempt: int, event: Hashable) -> bool:
        """Note the event, and return whether the attempt has not had it."""
        last, self._of_attempt[event] = self._of_attempt.get(event), attempt
        return last != attempt

    def is_new_for(self, uid: str, event: Hashable, pods: Collection[str]) -> bool:
        """Note the event, and return whether this one of the gang's `pods` has not had it."""
        if event in self._of_pod.get(uid, ()):
            return False
        if len(self._of_pod) > 2 * len(pods):
            self._of_pod = {each: had for each, had in self._of_pod.items() if each in pods}
        self._of_pod.setdefault(uid, set()).add(event)
        return True

    def allow_again(self, event: Hashable) -> None:
        self._of_attempt.pop(event, None)
