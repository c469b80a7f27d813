"""What the demo claims, judged only by what the API server's watch of pods has said."""

import json
from collections import Counter
from collections.abc import Iterable

from reconciler.model.json import Json
from reconciler.sandbox.objects import (
    Change,
    Objects,
    annotations_of,
    labels_of,
    name_of,
    uid_of,
)
from reconciler.sandbox.script import Script

_APP_ID = "yunikorn.apache.org/app-id"
_TASK_GROUPS = "yunikorn.apache.org/task-groups"
_TASK_GROUP_NAME = "yunikorn.apache.org/task-group-name"
_PLACEHOLDER = "gang-reconciler/placeholder"


def is_placeholder(pod: Json) -> bool:
    return labels_of(pod).get(_PLACEHOLDER) == "true"


def group_of(pod: Json) -> str:
    return annotations_of(pod).get(_TASK_GROUP_NAME, "")


def node_of(pod: Json) -> str:
    return str(pod["spec"].get("nodeName", ""))


class Evidence:
    def __init__(self) -> None:
        self.pods = Objects(self._note)
        self.gang_sizes: dict[str, int] = {}
        self.held: dict[str, Json] = {}
        """The placeholders at the time of the kill, by UID."""
        self._late_members = 0
        self._members_since: dict[str, Json] = {}
        self._given_up = 0
        self._faults: list[str] = []

    def expect(self, manifests: Iterable[Json]) -> None:
        """Learn the gangs from the objects that were submitted."""
        for manifest in manifests:
            pod = manifest.get("spec", {}).get("template", manifest)
            if groups := annotations_of(pod).get(_TASK_GROUPS):
                size = sum(group["minMember"] for group in json.loads(groups))
                self.gang_sizes[labels_of(pod)[_APP_ID]] = size
            if executors := Script.model_validate(annotations_of(pod)).executors:
                self._late_members += executors.count

    def placeholders(self) -> list[Json]:
        return sorted(filter(is_placeholder, self.pods), key=name_of)

    def members(self, gang: str) -> list[Json]:
        own = (pod for pod in self.pods if labels_of(pod).get(_APP_ID) == gang)
        return sorted((pod for pod in own if not is_placeholder(pod)), key=name_of)

    def only_executors_are_missing(self) -> bool:
        """Return whether every other member has started, and each executor has a placeholder."""
        started = sum(map(self.started, self.gang_sizes))
        return (
            started + self._late_members == sum(self.gang_sizes.values())
            and [pod["status"]["phase"] for pod in self.placeholders()]
            == ["Running"] * self._late_members
        )

    def started(self, gang: str) -> int:
        return sum(pod["status"]["phase"] in ("Running", "Succeeded") for pod in self.members(gang))

    def all_gangs_ran(self) -> bool:
        whole = all(self.started(gang) >= size for gang, size in self.gang_sizes.items())
        return whole and not self.placeholders()

    def note_kill(self) -> None:
        self.held = {uid_of(pod): pod for pod in self.placeholders()}

    def faults(self) -> list[str]:
        """Return each way in which the time since the kill falls short of a clean adoption."""
        held = Counter(map(node_of, self.held.values()))
        taken = Counter(filter(None, map(node_of, self._members_since.values())))
        moved = [f"an executor went to {node}, where no room was held" for node in taken - held]
        return list(dict.fromkeys([*self._faults, *moved]))

    def _note(self, change: Change, pod: Json) -> None:
        if not self.held:
            return
        if not is_placeholder(pod):
            if group_of(pod) in map(group_of, self.held.values()):
                self._members_since[uid_of(pod)] = pod
        elif uid_of(pod) not in self.held:
            self._faults.append(f"placeholder {name_of(pod)} was created after the kill")
        elif change == "drop":
            self._given_up += 1
            if self._given_up > len(self._members_since):
                self._faults.append(f"placeholder {name_of(pod)} went before its executor came")
