"""What all the stand-ins share."""

import itertools
from weakref import WeakKeyDictionary

from reconciler.model.meta import format_time
from reconciler.sandbox.objects import name_of, uid_of
from reconciler.simulation.store import has_ended, merged

FINALIZER = "batch.kubernetes.io/job-tracking"
INDEX = "batch.kubernetes.io/job-completion-index"
GANG = {"gang-reconciler/gang": "true"}
_REACTION_SECONDS = 0.2
_serials = WeakKeyDictionary()  # by world, so that a seed gives the same names each time


def is_going(pod):
    return "deletionTimestamp" in pod["metadata"]


def is_live(pod):
    return not (has_ended(pod) or is_going(pod))


class Controller:
    """It creates its object, and reconciles shortly after that or anything of its own changes."""

    def __init__(self, world, obj, owner=None):
        self.world, self.store = world, world.store
        self.serials = _serials.setdefault(world, itertools.count())
        self.retries_spent, self.is_down, self._is_ready = 0, False, False
        self._made = self.store.create(merged(obj, {"metadata": owner.as_owner if owner else {}}))
        self.name, self.uid = name_of(self._made), uid_of(self._made)
        self.store.changed.subscribe(self._changed)
        self.wake()

    @property
    def obj(self):
        return self.store.current(self._made)

    @property
    def spec(self):
        return self.obj["spec"]

    @property
    def status(self):
        return self.obj.get("status", {})

    @property
    def as_owner(self):
        fields = {key: self._made[key] for key in ("apiVersion", "kind")}
        return {
            "ownerReferences": [fields | {"name": self.name, "uid": self.uid, "controller": True}]
        }

    @property
    def outcome(self):
        """In its own object's words, or None."""
        return next(
            (name for name in ("Failed", "Complete", "Completed", "Succeeded") if self.has(name)),
            None,
        )

    def owns(self, obj):
        return any(each["uid"] == self.uid for each in obj["metadata"].get("ownerReferences", ()))

    def pods(self):
        return [pod for pod in self.store.objects["Pod"].values() if self.owns(pod)]

    def has(self, condition):
        return self.condition(condition).get("status") == "True"

    def condition(self, name):
        return next((c for c in self.status.get("conditions", ()) if c["type"] == name), {})

    def set_condition(self, name, value=True, **fields):
        if self.has(name) != value:
            at = {"lastTransitionTime": format_time(self.world.now)}
            self.set_status(conditions=[{"type": name, "status": str(value), **at, **fields}])

    def set_status(self, **fields):
        self.store.patch(self.obj, {"status": fields})

    def make_pod(self, name, template, labels=None, **meta):
        meta = {"name": name, "labels": labels or {}, **self.as_owner, **meta}
        if not self.store.objects["Pod"].get((self.world.namespace, name)):
            self.store.create(
                merged(template, {"apiVersion": "v1", "kind": "Pod", "metadata": meta})
            )

    def delete_pods(self, pods=None):
        for pod in self.pods() if pods is None else pods:
            if self.store.current(pod) and not is_going(pod):
                self.store.delete(pod, stop_seconds=None)

    def delete(self):
        if self.obj:
            self.store.delete(self.obj)
            self.delete_pods()

    def wake(self, after=_REACTION_SECONDS):
        if not self._is_ready:
            self._is_ready = True
            self.world.clock.after(after, self._run)

    def _run(self):
        self._is_ready = False
        if self.obj and uid_of(self.obj) == self.uid and not self.is_down:
            self.reconcile()

    def _changed(self, kind, change, obj):
        if uid_of(obj) == self.uid or self.owns(obj):
            if kind == "Pod" and self.obj:
                self.saw(obj, is_gone=change == "drop")
            self.wake()

    def saw(self, pod, is_gone):
        """A pod of its own has changed."""

    def reconcile(self):
        raise NotImplementedError


class Parent(Controller):
    """It makes other workloads, and is charged what they are."""

    children = ()

    def all_pods(self):
        return [*self.pods(), *(pod for each in self.children for pod in pods_of(each))]

    def delete(self):
        super().delete()
        self.delete_children()

    def delete_children(self):
        for each in self.children:
            each.delete()


def pods_of(controller):
    return controller.all_pods() if isinstance(controller, Parent) else controller.pods()


def running(controller):
    return [p for p in pods_of(controller) if is_live(p) and p["status"]["phase"] == "Running"]


def job_named(world, name):
    """The scheduler's one job of that name."""
    (job,) = (job for job in world.cache.jobs if job.name == name)
    return job
