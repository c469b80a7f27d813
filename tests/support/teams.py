"""Three teams that keep a GPU cluster full, with every feature at once.

It only says what to create and delete, so the soak plays it on a real API server and the tests on
virtual time. Each job could run on the empty cluster, so one that never ends has starved.
"""

import itertools
import random
from collections import Counter, defaultdict
from enum import StrEnum
from typing import NamedTuple

from reconciler.kube import kinds
from reconciler.sandbox.objects import labels_of, name_of
from tests.support import devices, manifests, operators
from tests.support.fabric import MODEL, RACK
from tests.support.manifests import GPU, executors, gang, pod, task_group
from tests.support.queues import queue, submitted_by

TEAMS = ("vision", "speech", "guests")
JOBS_AT_ONCE = 18

_OURS = "gang-reconciler/"
_JOB = "example.com/job"
_MODELS = {"r0": "H100", "r1": "H100", "r2": "A100"}
_NODE_GPUS = 4
_LARGEST_JOB = 8  # GPUs: what one rack's devices and the tightest limit allow
_TOLERATIONS = [{"key": "teams", "operator": "Exists"}]


class Feature(StrEnum):
    TIME_LIMITS = "time-limits"
    OPERATORS = "operators"
    TOPOLOGY = "topology"
    DEVICES = "devices"
    MODELS = "models"
    FAIR_SHARE = "fair-share"
    HOLDS = "holds"


class Job(NamedTuple):
    objects: list
    size: int  # pods that must succeed
    submitted: float


class Teams:
    def __init__(self, seed, features):
        self.chance, self.features = random.Random(f"teams {seed}"), set(features)
        self.jobs, self.counts, self.starved = {}, Counter(), []
        self._numbers, self._most_seen = itertools.count(), Counter()

    def nodes(self):
        """Two or three to a rack, and in two of the racks two more that have devices instead."""
        for rack, model in _MODELS.items():
            fields = {
                "cpu": 16,
                "labels": {"pool": "teams", RACK: rack, MODEL: model},
                "taints": [manifests.taint("teams")],
            }
            has_devices = Feature.DEVICES in self.features and rack != "r1"
            for index in range(2 if has_devices else 3):
                yield manifests.node(f"{rack}-{index}", gpus=_NODE_GPUS, **fields)
            for index in range(2 * has_devices):
                yield manifests.node(f"{rack}-dra-{index}", **fields)

    def device_objects(self, *, attaching):
        """With `attaching`, the devices of one node have a binding condition for a driver."""
        if Feature.DEVICES not in self.features:
            return
        yield devices.device_class(extendedResourceName=GPU)
        for count in (1, 2, 4):
            any_model = f'device.attributes["{devices.DRIVER}"].index >= 0'
            yield devices.claim_template(
                f"gpus-{count}", devices.request(count=count, where=any_model)
            )
        for node in (each for each in self.nodes() if "-dra-" in name_of(each)):
            slow = devices.attached(seconds=1) if attaching and name_of(node) == "r0-dra-1" else {}
            listed = devices.gpus(_NODE_GPUS, model=labels_of(node)[MODEL], **slow)
            yield devices.resource_slice(name_of(node), listed)

    def queue(self, held=None):
        """The parent of the teams' queues, of which one may be held."""
        by_model, fair = (each in self.features for each in (Feature.MODELS, Feature.FAIR_SHARE))
        h100, a100 = (f"{GPU}@{model}" if by_model else GPU for model in ("H100", "A100"))
        fields = {
            "vision": {"guaranteed": {h100: 8}, "max": {h100: 20}},
            "speech": {
                "guaranteed": {a100: 4},
                "limits": [{"users": ["*"], "maxresources": {h100: 8}}],
            },
            "guests": {"max": {h100: 4 if by_model else 12}},
        }
        memory = {"fairshare.half-life": "5m"} if fair else {}
        leaves = (
            queue(
                name,
                properties={
                    **memory,
                    **({"fairshare.weight": str(weight)} if fair else {}),
                    **({"state": "held"} if name == held else {}),
                },
                **fields[name],
            )
            for name, weight in zip(TEAMS, (3, 2, 1), strict=True)
        )
        return queue("teams", *leaves, properties={"preemption.delay": "5s", **memory})

    def submit(self, now):
        """The objects of as many new jobs as keep a backlog."""
        while len(self.jobs) < JOBS_AT_ONCE:
            name = f"job{next(self._numbers)}"
            self.jobs[name] = Job(*self._job(name), now)
            made = sum(each["kind"] == "Pod" for each in self.jobs[name].objects)
            self._most_seen[name] = made or 1
            yield from self.jobs[name].objects

    def collect(self, view, now, patience, *, jobs_replace_pods=False):
        """The objects to delete: those of jobs that have ended, lost a pod or starved."""
        pods, ended = defaultdict(list), {}
        for each in view.pods():
            pods[labels_of(each).get(_JOB)].append(each)
        for each in view.all(kinds.JOBS):
            conditions = each.get("status", {}).get("conditions", ())
            ended[name_of(each)] = any(c["type"] in ("Complete", "Failed") for c in conditions)
        for name, job in list(self.jobs.items()):
            phases = Counter(each["status"]["phase"] for each in pods[name])
            self._most_seen[name] = max(self._most_seen[name], phases.total())
            broken = phases["Failed"] or phases.total() < self._most_seen[name]
            broken = broken or set(phases) == {"Succeeded"}  # a lost pod may have gone unseen
            if phases["Succeeded"] >= job.size:
                outcome = "completed"
            elif ended[name] if name in ended and jobs_replace_pods else broken:
                outcome = "cut short"
            elif now - job.submitted > patience:
                outcome = "starved"
                reasons = {view.why_pending(each) for each in pods[name]}
                self.starved.append(
                    f"{name} has not ended in {patience} s: {dict(phases)}, {reasons}"
                )
            else:
                continue
            self.counts[f"jobs {outcome}"] += 1
            del self.jobs[name], self._most_seen[name]
            yield from (each for each in job.objects if each["kind"] != "Pod")
            yield from reversed(pods[name])

    def _has(self, feature, share):
        if chosen := feature in self.features and self.chance.random() < share:
            self.counts[f"with {feature}"] += 1
        return chosen

    def _job(self, name):
        chance = self.chance
        kind = chance.choice(("pod", "pod", "gang", "gang", "driver"))
        if kind == "gang" and self._has(Feature.OPERATORS, 0.7):
            kind = chance.choice(("Job", "Kueue", "PodGroup"))
        team, gpus = chance.choice(TEAMS), chance.choice((1, 2, 4))
        size = 1 if kind == "pod" else 2 * chance.randint(1, _LARGEST_JOB // gpus // 2)
        rules = {"nodeSelector": {"pool": "teams"}, "tolerations": _TOLERATIONS}
        if self._has(Feature.MODELS, 0.3):
            rules["nodeSelector"][MODEL] = (
                "A100" if team == "guests" else chance.choice(("H100", "A100"))
            )
        marks = submitted_by(chance.choice(("ana", "raj", "li")))
        fields = {"queue": f"root.teams.{team}", "run_seconds": chance.choice((2, 5, 12)), **rules}
        if self._has(Feature.TIME_LIMITS, 0.6):
            marks[_OURS + "time-limit"] = (
                f"{fields['run_seconds'] + chance.choice((-1, 5, 5, 5, 30))}s"
            )
        elif kind == "pod" and self._has(Feature.TIME_LIMITS, 0.4):
            marks[_OURS + "opportunistic"] = "true"
        if size > 1 and self._has(Feature.TOPOLOGY, 0.7):
            marks |= self._topology(kind)
        if kind != "driver" and self._has(Feature.DEVICES, 0.3):
            fields["resourceClaims"], gpus = devices.from_templates(f"gpus-{gpus}"), 0
        fields |= {"app": name, "gpus": gpus, "terminationGracePeriodSeconds": 1}
        workers = task_group("workers", size, gpus=gpus, **rules)
        if kind == "driver":
            return [self._driver(name, workers, marks, fields)], size + 1
        return self._objects(kind, name, workers, marks, fields), size

    def _topology(self, kind):
        required, preferred = (
            {_OURS + "required-topology": RACK},
            {_OURS + "preferred-topology": RACK},
        )
        choices = [required, required, preferred, preferred | {_OURS + "topology-wait": "5s"}]
        if kind != "driver":
            choices += [
                {_OURS + "segment-size": "2", _OURS + "segment-topology": RACK},
                {"kueue.x-k8s.io/podset-required-topology": RACK},
            ]
        return self.chance.choice(choices)

    def _driver(self, name, workers, marks, fields):
        user = {key: value for key, value in marks.items() if key.endswith("user.info")}
        rules = {key: workers[key] for key in ("nodeSelector", "tolerations")}
        later = executors(
            workers["minMember"],
            after_seconds=1,
            labels={_JOB: name},
            annotations=user | gang(member_of="workers"),
            **fields,
        )
        marks = marks | gang(task_group("driver", 1, **rules), workers) | later
        return pod(name, labels={_JOB: name}, annotations=marks, **fields | {"gpus": 0})

    def _objects(self, kind, name, workers, marks, fields):
        size, labels, first = workers["minMember"], {_JOB: name}, []
        if kind == "Job":
            marks |= operators.GANG
            job = manifests.job(
                name, size, backoff_limit=2, labels=labels, annotations=marks, **fields
            )
            job["spec"]["completionMode"] = "Indexed"
            return [job]
        if kind == "gang":
            marks |= gang(workers)
        elif kind == "Kueue":
            grouped = operators.in_kueue(name, size)
            labels, marks = labels | grouped["labels"], marks | grouped["annotations"]
        elif kind == "PodGroup":
            labels |= operators.in_coscheduling(name)["labels"]
            first = [operators.pod_group(operators.COSCHEDULING, name, minMember=size)]
        ranks = ({"kueue.x-k8s.io/pod-group-pod-index": str(rank)} for rank in range(size))
        return first + [
            pod(f"{name}-{n}", labels=labels | rank, annotations=marks, **fields)
            for n, rank in enumerate(ranks)
        ]
