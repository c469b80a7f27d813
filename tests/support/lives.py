"""Gangs' lives on a real cluster, which between them have every kind of write that a gang needs.

Each is told in a namespace of its own, on the nodes of `prepare`. It ends with those nodes empty,
and fails if the gang does not come to the end that it would have without any fault.
"""

import anyio

from reconciler.kube import kinds
from reconciler.sandbox.nodes import HOSTNAME
from reconciler.sandbox.objects import annotations_of, name_of, uid_of
from tests.support import devices, manifests
from tests.support.manifests import PLACEHOLDER, executors, gang, task_group
from tests.support.operators import GANG, in_kueue
from tests.support.queues import configs, queue, queues_yaml
from tests.support.training_operator import TrainingOperator, pytorch_job

SETTINGS = {"placeholder_linger_seconds": 1, "gang_gather_seconds": 0.2}
PATIENCE = 90
_NODES = 3  # each has room for one pod
_DRIVER, _EXTENDED = "lives.example.com", "example.com/accelerator"


def queues(*more):
    """A pod that names no queue is in its namespace's."""
    rules = [{"name": "provided"}, {"name": "tag", "value": "namespace", "create": True}]
    owner = queue("owner", guaranteed=_NODES, properties={"preemption.delay": "100ms"})
    prompt = queue("prompt", properties={"preemption.delay": "100ms"})
    return queues_yaml(queue("lender"), owner, prompt, *more, placementrules=rules)


async def prepare(cluster):
    await cluster.add_nodes(_NODES, cpu=1)
    await cluster.create(
        configs(cluster, queues()),
        manifests.storage_class("on-demand"),
        manifests.priority_class("urgent", 1000, preemptionPolicy="Never"),
    )


class Life:
    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name
        self.namespace = f"{cluster.namespace}-{name}"
        self.rival = None
        self._had_begun = False
        self._borrowers, self._services = [], []
        self._job = self._operator = None

    async def set_scene(self, story):
        """Do what comes before the story's own writes, unless that is done."""
        if story == "preemption":
            await self._fill_nodes()
        elif story == "move" and self._job is None:
            await self._scatter()
        elif story in ("requeue", "suspension") and self._job is None:
            fields = {"queue": "root.lender", "annotations": GANG, "stop_seconds": 0.3}
            if story == "requeue":
                self._job = await self._create(manifests.job("train", 2, app=None, **fields))
            else:
                self._job = await self._create(pytorch_job("train", **fields))
                self._operator = TrainingOperator(self.cluster, self._job)
                await self._operator.reconcile()
            await self._until(lambda: len(self._members(phase="Running")) == 2)

    async def swap(self):
        """Placeholders are created and bound, and executors take their places."""
        await self._create(self._driver(executors_after=1))
        await self._until_whole()

    async def holds(self):
        """A ResourceQuota has no room for placeholders, so the room is held on record."""
        await self.forbid_placeholders()
        await self._create(self._driver(executors_after=1))
        await self._until_whole()
        # Placeholders may come first, if the watch shows the quota late.
        assert any(_has_holds(pod) for _, _, pod in self.cluster.history if self._is_own(pod))

    async def volumes(self):
        """All members exist, and each needs a volume made on its node."""
        for index in range(_NODES):
            await self._create(manifests.claim(f"data-{index}", "on-demand"))
        marks = gang(task_group("workers", _NODES))
        members = [
            self._pod(f"worker-{index}", annotations=marks, claims=[f"data-{index}"])
            for index in range(_NODES)
        ]
        await self._create(*members)
        await self._until_whole()

    async def timeout(self):
        """A Hard gang is too big: it asks autoscalers for nodes, and then fails."""
        groups = task_group("driver", 1), task_group("executors", 1, cpu=2)
        driver = self._pod("driver", annotations=gang(*groups, style="Hard", timeout=2))
        await self._create(driver)
        await self._until(lambda: self._members(phase="Failed") and not self.placeholders())
        assert self._members()[0]["status"]["reason"] == "ResourceReservationTimeout"
        await self._leave()

    async def clean_up(self):
        """The driver ends before it has made an executor."""
        await self._create(self._driver(run_seconds=1))
        await self._until(lambda: self._members(phase="Succeeded") and not self.placeholders())
        await self._leave()

    async def preemption(self):
        """A gang takes its guarantee back: a rigid gang goes whole, and the pod beside it stays."""
        await self.set_scene("preemption")
        *victims, spared = self._borrowers
        marks = gang(task_group("workers", len(victims)))
        fields = {"app": self.name, "queue": "root.owner", "annotations": marks}
        await self._create(*manifests.pods("worker", len(victims), **fields))
        await self._until(lambda: len(self._members(phase="Running")) == len(victims))
        # Their room is free once they have ended, which can be before their kubelet removes them.
        await self._until(lambda: not any(map(self.cluster.exists, victims)))
        assert "deletionTimestamp" not in self.cluster.pod(spared)["metadata"]
        await self._leave()
        await self.cluster.delete(spared, grace_seconds=0)

    async def devices(self):
        """Two members have a claim each and share a third. One asks for an extended resource."""
        await self._create_devices()
        marks = gang(task_group("claiming", 2), task_group("extended", 1, resources={_EXTENDED: 1}))
        claims = devices.from_templates("card") + devices.from_claims("link")
        extended = marks | gang(member_of="extended")
        await self._create(
            devices.resource_claim("link", devices.request(device_class="link")),
            *(self._pod(f"worker-{n}", annotations=marks, resourceClaims=claims) for n in range(2)),
            self._pod("worker-2", annotations=extended, resources={_EXTENDED: 1}),
        )
        await self._until_whole()
        await self._until(lambda: not self._allocated())

    async def rollback(self):
        """A gang waits for one of its devices to attach. It loses a member, and gives up all."""
        await self._create_devices()
        marks = in_kueue("gang", _NODES)
        members = [
            self._pod(f"worker-{index}", resourceClaims=devices.from_templates(template), **marks)
            for index, template in enumerate(("card", "card", "stuck"))
        ]
        await self._create(*members)
        await self._until(lambda: len(self._allocated()) == _NODES)
        await self.cluster.delete(members[0])
        await self._until(lambda: not self._allocated())
        assert not any(map(self.cluster.node_of, self._members()))
        await self._leave()

    async def requeue(self):
        """A Job's gang with no retries is preempted, runs again whole, and completes."""
        await self.set_scene("requeue")
        await self._preempt_and_finish()
        status = await self._until_the_job_ends()
        assert (status.get("succeeded"), status.get("failed")) == (2, None)

    async def suspension(self):
        """The same for a PyTorchJob, which is suspended and resumed. It needs that CRD."""
        await self.set_scene("suspension")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._operator.run)
            await self._preempt_and_finish()
        assert self._operator.states == ["Running", "Suspended", "Running", "Succeeded"]
        assert not annotations_of(self._operator.job)
        await self._leave()
        await self.cluster.delete(self._job)

    async def move(self):
        """A small Job with no retries is moved for a large one, and both complete."""
        await self.set_scene("move")
        (old,) = self._members(app="small")
        large = await self._create(manifests.job("large", 1, queue="root.prompt"))

        def running(app):
            pods = self._members(app=app, phase="Running")
            return [each for each in pods if uid_of(each) != uid_of(old)]

        await self._until(lambda: running("large") and running("small"))
        assert self.cluster.node_of(running("large")[0]) == old["spec"]["nodeName"]
        await self.cluster.finish(*running("large"), *running("small"))
        await self.cluster.delete(*self._services, grace_seconds=0)

        def statuses():
            found = [job["status"] for job in self.cluster.all(kinds.JOBS) if self._is_own(job)]
            return all("completionTime" in each for each in found) and found

        for status in await self.cluster.until(statuses, timeout=PATIENCE):
            assert (status.get("succeeded"), status.get("failed")) == (1, None)
        assert len(self._ever_bound(placeholders=False)) == len(self._services) + 3
        await self.cluster.delete(self._job, large)
        await self._until(lambda: not self._members())

    async def _scatter(self):
        """Each node is half full. Only the Job `small`, on the first, can be moved."""
        half = {"cpu": "500m", "restartPolicy": "Always"}
        for number in range(1, _NODES):
            pod = manifests.pod(
                f"service-{number}", nodeSelector={HOSTNAME: f"node-{number}"}, **half
            )
            self._services.append(await self._create(pod))
        await self._until(lambda: len(self._members(phase="Running")) == _NODES - 1)
        movable = {"annotations": {"gang-reconciler/movable": "true"}, "stop_seconds": 0.3}
        self._job = await self._create(manifests.job("small", 1, cpu="500m", **movable))
        await self._until(lambda: len(self._members(phase="Running")) == _NODES)

    async def time_limit(self):
        """A Job's gang hangs. It is ended at its limit, and none of its retries is started."""
        hung = manifests.job("hung", 2, app=None, annotations=GANG, backoff_limit=6)
        hung["metadata"]["annotations"] = {"gang-reconciler/time-limit": "2s"}
        self._job = await self._create(hung)
        status = await self._until_the_job_ends()
        assert {each["reason"] for each in status["conditions"]} == {"DeadlineExceeded"}
        assert len(self._ever_bound(placeholders=False)) <= 2

    async def _preempt_and_finish(self):
        victims = self._members()
        old, where = set(map(uid_of, victims)), {HOSTNAME: self.cluster.node_of(victims[0])}
        fields = {"queue": "root.owner", "nodeSelector": where, "run_seconds": 0}
        urgent = await self.cluster.create(manifests.pod(f"urgent-{self.name}", **fields))

        def next_pods():
            return [pod for pod in self._members(phase="Running") if uid_of(pod) not in old]

        await self._until(lambda: self.cluster.phase_of(urgent) == "Succeeded")
        await self._until(lambda: len(next_pods()) == 2)
        await self.cluster.finish(*next_pods())
        await self.cluster.delete(urgent)
        assert len(self._ever_bound(placeholders=False)) == 4

    async def _until_the_job_ends(self):
        """Returns its last status, once it is deleted and its pods have gone."""

        def final_status():
            (status,) = (job["status"] for job in self.cluster.all(kinds.JOBS) if self._is_own(job))
            ends = (each["type"] in ("Complete", "Failed") for each in status.get("conditions", ()))
            return any(ends) and status

        status = await self.cluster.until(final_status, timeout=PATIENCE)
        await self.cluster.delete(self._job)
        await self._until(lambda: not self._members() and not self.placeholders())
        return status

    async def _create_devices(self):
        """Each node has a card, and all reach a link that attaches and a device that never does."""
        cluster = self.cluster
        if "card" not in map(name_of, cluster.all(kinds.DEVICE_CLASSES)):
            await cluster.create(*_device_objects())
        await self._create(
            *(
                devices.claim_template(name, devices.request(device_class=name))
                for name in ("card", "stuck")
            )
        )

    def _allocated(self):
        claims = filter(self._is_own, self.cluster.all(kinds.RESOURCE_CLAIMS))
        return list(filter(devices.results_of, claims))

    async def _fill_nodes(self):
        if not self._borrowers:
            marks = gang(task_group("workers", _NODES - 1))
            fields = {"queue": "root.lender", "namespace": self.cluster.namespace}
            name = f"victim-{self.name}"
            self._borrowers = await self.cluster.create(
                *manifests.pods(name, _NODES - 1, app=name, annotations=marks, **fields),
                manifests.pod(f"spared-{self.name}", app=f"spared-{self.name}", **fields),
            )
            await self.cluster.until_running(*self._borrowers, timeout=PATIENCE)

    async def wait_for_executors(self):
        """Only the beginning: the driver runs, and the room for its executors is secured."""
        await self._create(self._driver())
        await self._until(lambda: self._members(phase="Running"))

    async def forbid_placeholders(self):
        quota = await self._create(manifests.resource_quota("pods", {"pods": _NODES}))

        async def counted():
            return (await self.cluster.get(quota))["status"].get("used")

        await self._until(counted)

    async def add_rival(self):
        """A more urgent pod, which any one of the gang's nodes would do for."""
        # The room of a job that is requeued or ended is free before its pods are dropped.
        self._had_begun = self._job is None and any(
            pod["spec"].get("nodeName") or _has_holds(pod)
            for pod in (*self._members(), *self.placeholders())
        )
        size = "500m" if self._services else 1  # or it would wait for a job that never ends
        rival = manifests.pod(
            f"rival-{self.name}", cpu=size, priorityClassName="urgent", run_seconds=0
        )
        self.rival = await self.cluster.create(rival)

    async def check(self):
        """What the invariant checker would let pass as a possible race, but here cannot be one."""
        assert len(self.placeholders_ever_bound()) <= _NODES - 1, "a placeholder was made twice"
        if self.rival is None:
            return
        await self._until(lambda: self.cluster.phase_of(self.rival) == "Succeeded")
        for kind, change, pod in self.cluster.history if self._had_begun else ():
            if kind == "Pod" and uid_of(pod) == uid_of(self.rival):
                assert "nodeName" not in pod["spec"], "the rival took the room of a begun gang"
            is_member = kind == "Pod" and self._is_own(pod) and not _is_placeholder(pod)
            if is_member and (change == "drop" or pod["status"]["phase"] == "Succeeded"):
                break
        await self.cluster.delete(self.rival)

    def placeholders(self):
        return list(filter(self._is_own, self.cluster.placeholders()))

    def _driver(self, executors_after=None, **fields):
        marks = gang(task_group("driver", 1), task_group("executors", _NODES - 1))
        if executors_after is not None:
            marks |= executors(
                _NODES - 1,
                after_seconds=executors_after,
                app=self.name,
                annotations=gang(member_of="executors"),
            )
        return self._pod("driver", annotations=marks, **fields)

    def _pod(self, name, **fields):
        return manifests.pod(name, app=self.name, **fields)

    async def _create(self, *objects):
        if self.namespace not in map(name_of, self.cluster.all(kinds.NAMESPACES)):
            await self.cluster.add_namespace(self.namespace)
        for each in objects:
            each["metadata"]["namespace"] = self.namespace
        return await self.cluster.create(*objects)

    async def _until(self, condition):
        await self.cluster.until(condition, timeout=PATIENCE)

    async def _until_whole(self):
        await self._until(
            lambda: len(self._members(phase="Running")) == _NODES and not self.placeholders()
        )
        await self._leave()

    async def _leave(self):
        # Executors first, or the garbage collector would race us for them.
        await self.cluster.delete(*reversed(self._members()), grace_seconds=0)
        await self._until(lambda: not self._members() and not self.placeholders())

    def _members(self, **which):
        return list(filter(self._is_own, self.cluster.pods(**which)))

    def _is_own(self, pod):
        return pod["metadata"].get("namespace") == self.namespace

    def placeholders_ever_bound(self):
        return self._ever_bound(placeholders=True)

    def _ever_bound(self, *, placeholders):
        return {
            uid_of(pod)
            for kind, _, pod in self.cluster.history
            if kind == "Pod" and self._is_own(pod) and _is_placeholder(pod) == placeholders
            if "nodeName" in pod["spec"]
        }


STORIES = ("swap", "holds", "volumes", "timeout", "clean_up", "preemption")
DEVICE_STORIES = ("devices", "rollback")
JOB_STORIES = ("requeue", "time_limit", "move")


def stories(has_devices):
    return STORIES + DEVICE_STORIES * has_devices


def _device_objects():
    def device(name, fields):
        attributes = {"kind": name, **fields.pop("attributes", {})}
        return devices.device(name, attributes=attributes, **fields)

    for name, spec in (("card", {"extendedResourceName": _EXTENDED}), ("link", {}), ("stuck", {})):
        where = devices.attribute_is("kind", name, driver=_DRIVER)
        yield devices.device_class(name, driver=_DRIVER, where=where, **spec)
    for index in range(_NODES):
        yield devices.resource_slice(f"node-{index}", [device("card", {})], driver=_DRIVER)
    shared = device("link", devices.attached()), device("stuck", devices.attached("never"))
    yield devices.resource_slice(None, shared, pool="fabric", driver=_DRIVER, allNodes=True)


def _is_placeholder(pod):
    return PLACEHOLDER in pod["metadata"].get("labels", {})


def _has_holds(pod):
    return "holds" in annotations_of(pod).get("gang-reconciler/attempt", "")
