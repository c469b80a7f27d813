"""Which events a gang has had. A sync runs many times over, and each is sent once."""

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
