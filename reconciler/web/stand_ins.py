"""Nameless objects that take the place of other namespaces' work in a tenant's `what-if`.

They are built from the cache field by field, and nothing is copied whole, so they contain only what
is written here: sizes, times, queues, priorities, and the rules by which waiting pods choose nodes.
"""

import hmac
import secrets
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

import orjson

from reconciler.model import keys
from reconciler.model.accounts import AccountsState, Remembered
from reconciler.model.devices.claims import FINALIZER, DeviceAllocation, ResourceClaim
from reconciler.model.devices.manifests import format_quantity
from reconciler.model.json import Json
from reconciler.model.meta import digest, format_time
from reconciler.model.node import CORDON, Node
from reconciler.model.pod import Occupant, Pod
from reconciler.model.quantity import format_amount
from reconciler.model.records import RunTime
from reconciler.model.resources import Resources
from reconciler.scheduler.moves.policy import Immovable, why_immovable
from reconciler.scheduler.quota import shortages
from reconciler.state.applications import Application
from reconciler.state.backlog import Ask
from reconciler.state.leader import LeaderState
from reconciler.web.viewer import Viewer

_GANG = "gang.scheduling.koordinator.sh/"  # labels that make a gang with no other object
_QUOTA_ANNOTATIONS = f"{keys.YUNIKORN_PREFIX}namespace."


class _Home(NamedTuple):
    """What the pods of one stand-in namespace share. The simulation knows no more of them."""

    namespace: str  # the real one
    queue: str | None = None
    user: str = ""  # as the caller is shown it
    expected_seconds: int | None = None


class StandIns:
    """Makes the stand-ins of one reply.

    Its aliases mean nothing in the next, so no two replies can be joined.
    """

    def __init__(self, state: LeaderState, viewer: Viewer, own: Collection[str]) -> None:
        self._state, self._cache, self._viewer, self._own = state, state.cache, viewer, own
        self._key = secrets.token_bytes(16)
        self._homes: dict[str, _Home] = {}  # by alias
        self._estimates: dict[Application, int | None] = {}
        self._claimed: set[str] = set()
        self._owners: set[str] = set()
        self._gang_sizes: dict[Application, int] = {}

    def objects(self) -> Iterator[Json]:
        """Yield the stand-ins. The cache may change between one and the next."""
        for pod in list(self._cache.pods.values()):
            if pod.node and not pod.terminal and pod.namespace not in self._own:
                yield from self._running(pod)
        for ask in list(self._state.backlog.asks.values()):
            if ask.lead.namespace not in self._own and not _is_over_a_personal_limit(ask):
                yield from self._waiting(ask)
        for alias, home in self._homes.items():
            written = self._cache.namespace_meta.get(home.namespace, {}).get("annotations", {})
            quota = {k: v for k, v in written.items() if k.startswith(_QUOTA_ANNOTATIONS)}
            yield bare_object("Namespace", alias, annotations=quota)

    def homes(self) -> Iterator[Json]:
        """Yield each stand-in namespace's queue and run times, once `objects` has run out."""
        for alias, (_, queue, user, seconds) in self._homes.items():
            runs = {digest(alias, user): [seconds]} if seconds else {}
            yield {"namespace": alias, "queue": queue, "runTimes": runs}

    def topped(self) -> dict[str, float]:
        pods, topped = self._cache.pods, self._cache.apps.topped
        return {
            uid if pods[uid].namespace in self._own else self._alias(uid): at
            for uid, at in topped.items()
            if uid in pods
        }

    def past_usage(self, now: float) -> AccountsState:
        state, queues = self._cache.apps.shares.state(now), self._cache.apps.tree.queues
        for among, past in state.shares.items():
            usage = {
                name if f"{among}.{name}" in queues else self._user(name): amount
                for name, amount in past.usage.items()
            }
            state.shares[among] = Remembered(past.half_life, usage)
        return state

    def _alias(self, *parts: str | int | None) -> str:
        return "other-" + hmac.digest(self._key, orjson.dumps(parts), "sha256")[:8].hex()

    def _user(self, name: str) -> str:
        return name if self._viewer.knows(name) else self._alias(name)

    def _running(self, pod: Pod) -> Iterator[Json]:
        app, work = self._cache.apps.of_pod.get(pod.uid), pod.work
        by_devices = (pod.devices and pod.devices.extended_status) or {}
        served = {each["resourceName"] for each in by_devices.get("requestMappings", ())}
        requests = (pod.shape.bare or pod.shape).requests
        obj = self._pod(pod.uid, pod, app, pod, {k: requests[k] for k in requests.keys() - served})
        meta, spec = obj["metadata"], obj["spec"]
        spec["nodeName"], obj["status"]["phase"] = pod.node, "Running"
        if started := pod.started or (work and work.bound_at):
            obj["status"]["startTime"] = format_time(started)
        if pod.gone_by:
            meta["deletionTimestamp"] = format_time(pod.gone_by)
        if app and work:
            run = RunTime(limit=work.time_limit, expected=work.expected_seconds)
            meta["annotations"] |= {
                keys.RECORDED_QUEUE: app.account.queue.path,
                keys.RUN_TIME: run.model_copy(update={"borrowed": work.borrowed}).text,
            }
            if app.is_gang and pod.live and not pod.is_placeholder:
                meta["labels"] = _gang(self._alias(*app.key), self._running_members(app))
            elif not app.implicit:
                meta["annotations"][keys.APP_ID] = self._alias(*app.key)
        if app and work and pod.live and not (pod.is_placeholder or pod.resident):
            yield from self._as_movable(pod, app, obj)
        allocations = self._cache.devices.real
        for key in list(allocations.reserved_for.get(pod.uid, ())):
            if (claim := allocations.claim(key)) and claim.allocation:
                name = self._alias(claim.uid)
                entry = {"name": name, "resourceClaimName": name}
                spec.setdefault("resourceClaims", []).append(entry)
                if claim.uid not in self._claimed:
                    self._claimed.add(claim.uid)
                    yield self._claim(claim, claim.allocation, meta["namespace"])
        yield obj

    def _as_movable(self, pod: Pod, app: Application, obj: Json) -> Iterator[Json]:
        """Give the stand-in its pod's consent, and yield a Job for it if it could be moved.

        Its rules about nodes are hidden, so a pod that has any is taken to stay.
        """
        meta, cause = obj["metadata"], why_immovable(self._state, app, [pod], self._cache.now)
        is_bound_here = pod.claims or pod.shape.placement.keys() - {"tolerations"}
        if is_bound_here or pod.shape.devices or cause not in (None, Immovable.NO_CONSENT):
            meta["annotations"][keys.MOVABLE] = "false"
            return
        if pod.ours.consent is not None:
            meta["annotations"][keys.MOVABLE] = str(pod.ours.consent.is_given).lower()
        obj["spec"]["tolerations"] = _tolerating(self._cache.nodes.get(pod.node or ""))
        name = self._alias(self._cache.jobs.of_pod[pod.uid].uid, meta["namespace"])
        meta["ownerReferences"] = [{"kind": "Job", "name": name, "uid": name, "controller": True}]
        if name not in self._owners:
            self._owners.add(name)
            size = self._cache.jobs.of_pod[pod.uid].running
            spec = {"parallelism": size, "completions": size, "template": {"spec": {}}}
            owner = bare_object("Job", name, pod.created, namespace=meta["namespace"])
            yield owner | {"apiVersion": "batch/v1", "spec": spec}

    def _running_members(self, app: Application) -> int:
        if app not in self._gang_sizes:
            self._gang_sizes[app] = sum(bool(pod.node and pod.live) for pod in app.pods.values())
        return self._gang_sizes[app]

    def _waiting(self, ask: Ask) -> Iterator[Json]:
        """Yield a pod for each slot, also for the members that do not exist yet."""
        lead, app, occupants = ask.lead, ask.app, ask.occupants
        for index, each in enumerate(occupants):
            uid = each.uid if isinstance(each, Pod) else f"{lead.uid} {index}"
            obj = self._pod(uid, lead, app, each, each.shape.requests)
            meta, rules = obj["metadata"], each.shape.placement
            obj["spec"] |= {k: rules[k] for k in ("nodeSelector", "tolerations") if k in rules}
            if affinity := rules.get("affinity", {}).get("nodeAffinity"):
                obj["spec"]["affinity"] = {"nodeAffinity": affinity}
            if ask.is_gang:
                meta["labels"] = _gang(self._alias(*app.key, "waiting"), len(occupants))
            elif not app.implicit:
                meta["annotations"][keys.APP_ID] = self._alias(*app.key)
            if lead.ours.reserved and (each is lead or not index):
                meta["annotations"][keys.RESERVATION] = lead.ours.reserved.text
            yield obj

    def _pod(
        self, uid: str, like: Pod, app: Application | None, slot: Occupant, requests: Resources
    ) -> Json:
        home = self._home(like, app) if app else _Home(like.namespace)
        self._homes[namespace := self._alias(*home)] = home
        obj = bare_object("Pod", self._alias(uid), like.created, namespace=namespace)
        meta = obj["metadata"]
        meta["resourceVersion"] = str(like.sequence)
        if like.owner:  # so that it comes back after an eviction
            alias, kind = (
                self._alias(like.owner.uid),
                like.owner.kind if like.permanent else "Other",
            )
            meta["ownerReferences"] = [
                {"kind": kind, "name": alias, "uid": alias, "controller": True}
            ]
        amounts = {k: format_amount(k, amount) for k, amount in requests.items() if k != "pods"}
        ports = [
            {"hostIP": ip, "protocol": protocol, "hostPort": port}
            for ip, protocol, port in slot.shape.host_ports
        ]
        spec: Json = {
            "schedulerName": self._cache.tuning.scheduler_name if app else "another",
            "priority": like.priority,
            "priorityClassName": like.priority_class,
            "restartPolicy": "Always" if like.restarts_always else "Never",
            "terminationGracePeriodSeconds": like.grace,
            "containers": [{"name": "main", "resources": {"requests": amounts}, "ports": ports}],
        }
        if like.deadline:
            spec["activeDeadlineSeconds"] = like.deadline
        if app and (work := like.work):
            said = {
                keys.RECORDED_FOR: meta["uid"],
                keys.USER_INFO: orjson.dumps({"user": home.user}).decode(),
                keys.TIME_LIMIT: work.time_limit and f"{work.time_limit}s",
                keys.OPPORTUNISTIC: work.opportunistic and "true",
                keys.ALLOW_PREEMPTION: {True: "true", False: "false", None: ""}[work.preemptible],
            }
            meta["annotations"] = {key: text for key, text in said.items() if text}
            spec["preemptionPolicy"] = "PreemptLowerPriority" if work.may_preempt else "Never"
        return obj | {"spec": spec, "status": {"phase": "Pending"}}

    def _home(self, pod: Pod, app: Application) -> _Home:
        estimate = self._cache.run_times.expected(app, pod)
        if not app.implicit:  # its pods must stay in one namespace
            estimate = self._estimates.setdefault(app, estimate)
        user = self._user(app.account.user.name)
        return _Home(pod.namespace, app.account.queue.path, user, estimate)

    def _claim(self, claim: ResourceClaim, allocation: DeviceAllocation, namespace: str) -> Json:
        classes = {option.name: option.class_name for option in claim.demand.options}
        results, counts = list[Json](), Counter[str]()
        for each in allocation.results:
            driver, _, rest = each.device.partition("/")
            pool, _, device = rest.rpartition("/")
            counts[request := classes.get(each.request, "unknown")] += 1
            result: Json = {"request": request, "driver": driver, "pool": pool, "device": device}
            if each.share is not None:
                result["shareID"] = self._alias(claim.uid, each.request, each.device)
                result["consumedCapacity"] = {k: format_quantity(v) for k, v in each.share}
            results.append(result | {"adminAccess": each.admin})
        requests = [
            {"name": name, "exactly": {"deviceClassName": name, "count": count}}
            for name, count in counts.items()
        ]
        users = (self._alias(uid) for uid, *_ in claim.consumers)
        name = self._alias(claim.uid)
        return bare_object("ResourceClaim", name, namespace=namespace, finalizers=[FINALIZER]) | {
            "apiVersion": "resource.k8s.io/v1",
            "spec": {"devices": {"requests": requests}},
            "status": {
                "allocation": {"devices": {"results": results}},
                "reservedFor": [{"resource": "pods", "name": each, "uid": each} for each in users],
            },
        }


def bare_object(kind: str, name: str, created: float = 0, **metadata: object) -> Json:
    """Return the least that the simulation takes for an object of the core group."""
    stamps = {"uid": name, "resourceVersion": "1", "creationTimestamp": format_time(created)}
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, **stamps, **metadata}}


def _tolerating(node: Node | None) -> list[Json]:
    """Return tolerations of the node's own taints, so that a pod can move to nodes like it."""
    taints = node.taints - {CORDON} if node else ()
    return [{"key": each.key, "operator": "Exists"} for each in sorted(taints)]


def _gang(name: str, size: int) -> dict[str, str]:
    return {_GANG + "name": name, _GANG + "min-available": str(size)}


def _is_over_a_personal_limit(ask: Ask) -> bool:
    """Return whether a user's or group's limit blocks the request.

    Its stand-in's user would have an alias, which no such limit would stop.
    """
    queues = {queue.quota for queue in ask.app.account.queue.lineage()}
    return any(short.quota not in queues for short in shortages(ask.app, ask.requests))
