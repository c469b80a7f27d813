"""Controllers that replace the pods that they lose, as a Job's or a ReplicaSet's does."""

from collections import Counter

from reconciler.sandbox.objects import labels_of, name_of, uid_of
from reconciler.simulation.store import merged
from tests.support.manifests import APP_ID

_REACTION_SECONDS = 0.2


class Owners:
    def __init__(self, world):
        self._world = world
        self._templates = {}  # by the UID of the pod that was last made from each
        self._made = Counter()
        self.unfinished = Counter()  # by application: the pods that have yet to succeed
        world.store.changed.subscribe(self._changed)

    def keep(self, *pods):
        """Make each, and make it again as NAME.2, NAME.3 and so on until one succeeds."""
        for template in pods:
            self.unfinished[_app_of(template)] += 1
            self._make(template)

    def cancel(self, app):
        del self.unfinished[app]

    def _make(self, template):
        if not self.unfinished[_app_of(template)]:
            return
        name = name_of(template)
        self._made[name] += 1
        renamed = {"name": f"{name}.{self._made[name]}"} if self._made[name] > 1 else {}
        made = self._world.store.create(merged(template, {"metadata": renamed}))
        self._templates[uid_of(made)] = template

    def _changed(self, kind, change, obj):
        if uid_of(obj) not in self._templates:
            return
        phase = obj["status"]["phase"]
        if phase == "Succeeded":
            app = _app_of(self._templates.pop(uid_of(obj)))
            self.unfinished[app] = max(self.unfinished[app] - 1, 0)
        elif phase == "Failed" or change == "drop" or "deletionTimestamp" in obj["metadata"]:
            template = self._templates.pop(uid_of(obj))
            self._world.clock.after(_REACTION_SECONDS, lambda: self._make(template))


def _app_of(pod):
    return labels_of(pod).get(APP_ID, name_of(pod))
