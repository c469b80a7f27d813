"""Makes the objects that are to be shown to the autoscaler, and deletes all others of ours."""

from collections.abc import Collection, Mapping, Sequence

from reconciler.controllers.base import Controller, Lane
from reconciler.controllers.writes import Request
from reconciler.kube.errors import ApiError, is_final
from reconciler.kube.kinds import CLAIM_TEMPLATES, POD_TEMPLATES, PODS, PROVISIONING_REQUESTS
from reconciler.model import keys
from reconciler.model.json import Json
from reconciler.model.meta import format_time
from reconciler.model.wait_reasons import UNSCHEDULABLE
from reconciler.state.autoscaler import Name
from reconciler.state.cache import Cache
from reconciler.state.signals import Signal

_KINDS = {each.name: each for each in (PODS, CLAIM_TEMPLATES, POD_TEMPLATES, PROVISIONING_REQUESTS)}
_RETRY_SECONDS = 5.0  # also for a write whose effect the watch has not shown
_MESSAGE = "This placeholder asks autoscalers for a node, and is never bound"


class Showcase(Controller[Name]):
    name, lane = "scale-up writes", Lane.FEW

    def __init__(self, cache: Cache) -> None:
        super().__init__()
        # A request (None is all), the kind that cannot be made for it, and why.
        self.refused: Signal[[str | None, str, str]] = Signal()
        self._autoscaler = cache.autoscaler
        self._wanted: Mapping[Name, Json] | None = None  # nothing goes before that is known
        self._spared: Collection[str] = ()
        self._conditioned: set[str] = set()  # placeholders that have been given their condition
        cache.changes.autoscaler.subscribe(self._changed)

    def show(self, wanted: Mapping[Name, Json], spared: Collection[str]) -> None:
        """Replace what is wanted. The objects of the `spared` requests stay as they are."""
        shown, earlier = self._autoscaler.shown, self._wanted
        changed = wanted.keys() ^ (earlier or {}).keys()
        if earlier is None or spared != self._spared:
            changed |= shown.keys()
        self._wanted, self._spared = wanted, spared
        self._conditioned &= {each.uid for each in shown.values()}
        for name in sorted(changed, key=lambda each: (each in wanted, each[0] == PODS.name, each)):
            self.work_queue.enqueue(name)

    def reconcile(self, key: Name, now: float) -> Sequence[Request]:
        if self._wanted is None:
            return ()
        (kind, name), home = (_KINDS[key[0]], key[1]), self._autoscaler.namespace
        shown, manifest = self._autoscaler.shown.get(key), self._wanted.get(key)
        if shown is None:
            # A request whose template is missing fails for good.
            template = POD_TEMPLATES.name, name
            is_early = kind is PROVISIONING_REQUESTS and template not in self._autoscaler.shown
            if manifest is None or is_early:
                return ()
            head = {"apiVersion": kind.api_version, "kind": kind.name}
            body = head | manifest | {"metadata": manifest["metadata"] | {"name": name}}
            return [Request("create", kind, home, None, body)]
        if shown.taken:
            self.refused.emit(None, kind.name, "admission gives them to a scheduler")
        if shown.taken or (manifest is None and shown.request not in self._spared):
            options = {"preconditions": {"uid": shown.uid}, "gracePeriodSeconds": 0}
            return [Request("delete", kind, home, name, options)]
        if kind is not PODS or shown.uid in self._conditioned:
            return ()
        condition = {"type": "PodScheduled", "status": "False", "reason": UNSCHEDULABLE}
        condition |= {"message": _MESSAGE, "lastTransitionTime": format_time(now)}
        body = {"metadata": {"uid": shown.uid}, "status": {"conditions": [condition]}}
        return [Request("patch", kind, home, name, body, "status")]

    def answered(self, key: Name, write: Request, error: ApiError | None, now: float) -> None:
        if error is None and write.verb == "patch":
            self._conditioned.add(write.body["metadata"]["uid"])
            return
        if error is not None and write.verb == "create" and is_final(error):
            self.refused.emit(write.body["metadata"]["labels"][keys.SCALE_UP], key[0], str(error))
        self.work_queue.enqueue_at(key, now + _RETRY_SECONDS)

    def _changed(self, name: Name | None) -> None:
        if name is not None:
            self.work_queue.enqueue(name)
            if name[0] == POD_TEMPLATES.name:
                self.work_queue.enqueue((PROVISIONING_REQUESTS.name, name[1]))
