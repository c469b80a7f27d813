"""The recorder's memory on a large cluster, while all its pods are replaced again and again.

Objects of a real cluster's size go as JSON through the watch's decoder and the recorder, on
virtual time and with no API server.
"""

import multiprocessing
import os
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from enum import StrEnum
from itertools import count
from pathlib import Path
from typing import Annotated

import orjson
import typer

import reconciler.recording.watching  # noqa: F401  # all that the command imports counts
from bench.report import Target, figure, progress, save, table
from bench.usage import peak_mib
from reconciler.decoding.objects import decode
from reconciler.engine.informers import identity_of
from reconciler.garbage import tune_collector
from reconciler.kube.kinds import JOBS, NODES, PODS, Kind
from reconciler.model import keys
from reconciler.model.json import Json
from reconciler.model.meta import format_time
from reconciler.recording.file import open_recording
from reconciler.recording.recorder import Recorder

BEGAN = 1_800_000_000.0
_GANG = 8
_PODS_PER_SECOND = 50
_ENV = [{"name": f"SETTING_{n}", "value": f"value-of-setting-{n}" * 2} for n in range(20)]
_FIELDS = [{"manager": "kubelet", "fieldsV1": {f"f:field-{n}": {".": {}} for n in range(100)}}]
_TOLERATIONS = [
    {"key": f"node.kubernetes.io/{each}", "operator": "Exists", "effect": "NoExecute"}
    for each in ("not-ready", "unreachable")
]


class Mix(StrEnum):
    MIXED = "mixed"  # of ten pods, eight in a gang, one alone, and one a Job by itself
    JOBS = "jobs"  # each pod a Job by itself, which costs the most


def node(number: int) -> Json:
    name = f"gpu-node-{number:05}.cluster.example.com"
    labels = {f"feature.node.kubernetes.io/cpu-cpuid.FLAG{n}": "true" for n in range(80)}
    size = {"cpu": "192", "memory": "2Ti", "pods": "110", "nvidia.com/gpu": "8"}
    images = [{"names": [f"registry.example.com/i{n}@sha256:{n:064}"]} for n in range(50)]
    return {
        "metadata": _meta(name, BEGAN) | {"labels": labels | {"kubernetes.io/hostname": name}},
        "spec": {},
        "status": {"allocatable": size, "capacity": size, "images": images},
    }


def job(number: int, size: int, nodes: int, now: float, *, bare: bool) -> list[tuple[Kind, Json]]:
    """Return a running job's objects. Its names, labels and size are its own."""
    name, team = f"training-run-{number:08}", f"team-{number % 50}"
    needs = {"cpu": f"{1000 + number % 500}m", "memory": "16Gi", "nvidia.com/gpu": "1"}
    container = {"name": "main", "image": "registry.example.com/train:1", "env": _ENV}
    container["resources"] = {"requests": needs, "limits": needs}
    spec = {"containers": [container], "restartPolicy": "Never", "tolerations": _TOLERATIONS}
    spec |= {"schedulerName": "default-scheduler"}
    notes = {keys.USER_INFO: f'{{"user": "user-{number % 300}", "groups": ["{team}"]}}'}
    notes |= {keys.GANG: "true"} if size > 1 else {}
    labels = {"app.kubernetes.io/name": "train", "run": name, keys.QUEUE: f"root.{team}"}
    template = {"metadata": {"labels": labels, "annotations": notes}, "spec": spec}
    owner = _meta(name, now) | {"namespace": team}
    whole = {"metadata": owner, "spec": {"parallelism": size, "completions": size}, "status": {}}
    whole["spec"] |= {"template": template}
    reference = {"kind": "Job", "name": name, "uid": owner["uid"], "controller": True}
    for prefix in () if bare else ("", "batch.kubernetes.io/"):
        labels |= {f"{prefix}job-name": name, f"{prefix}controller-uid": owner["uid"]}
    objects = [] if bare else [(JOBS, whole)]
    for rank in range(size):
        meta = _meta(f"{name}-{rank}", now) | {"namespace": team, **template["metadata"]}
        meta |= {} if bare else {"ownerReferences": [reference | {"apiVersion": "batch/v1"}]}
        bound = {"type": "PodScheduled", "status": "True", "lastTransitionTime": format_time(now)}
        host = f"gpu-node-{(number + rank) % nodes:05}.cluster.example.com"
        status = {"phase": "Running", "startTime": format_time(now), "conditions": [bound]}
        objects.append(
            (PODS, {"metadata": meta, "spec": spec | {"nodeName": host}, "status": status})
        )
    return objects


def sizes(mix: Mix) -> Iterator[tuple[int, int, bool]]:
    """Yield each job's number and size, and whether it is a bare pod."""
    for number in count():
        turn = number % 3 if mix is Mix.MIXED else 2
        yield number, _GANG if turn == 0 else 1, turn == 1


def _uid(name: str) -> str:
    return name.rjust(36, "0")[-36:]


def _meta(name: str, created: float) -> Json:
    stamps = {"uid": _uid(name), "creationTimestamp": format_time(created)}
    return {"name": name, "resourceVersion": "123456789", "managedFields": _FIELDS, **stamps}


class _Cluster:
    def __init__(self, recorder: Recorder, nodes: int, mix: Mix) -> None:
        self.recorder, self.now, self._nodes, self._sizes = recorder, BEGAN, nodes, sizes(mix)
        self._oldest = sizes(mix)  # so that this class keeps nothing of any job
        for number in range(nodes):
            recorder.put(NODES, decode(orjson.dumps(node(number))), self.now)

    def submit(self) -> int:
        number, size, bare = next(self._sizes)
        objects = job(number, size, self._nodes, self.now, bare=bare)
        for kind, obj in objects:
            self.recorder.put(kind, decode(orjson.dumps(obj)), self.now)
        return size

    def replace_oldest(self) -> int:
        number, size, bare = next(self._oldest)
        for kind, obj in reversed(job(number, size, self._nodes, self.now, bare=bare)):
            self.recorder.drop(kind, identity_of(obj), obj["metadata"]["uid"], self.now)
        size = self.submit()
        self.advance(size / _PODS_PER_SECOND)
        return size

    def advance(self, seconds: float) -> None:
        self.now += seconds
        while self.recorder.write_next(self.now):
            pass


def _measure(nodes: int, pods: int, mix: Mix, rounds: int) -> tuple[list[float], list[int]]:
    """Return the peak MiB and the count of objects, at the start and after each round."""
    tune_collector()
    peaks, blocks = [], []
    with tempfile.TemporaryDirectory() as folder, open_recording(Path(folder, "r.jsonl")) as file:
        cluster = _Cluster(Recorder(file, "cluster", BEGAN), nodes, mix)
        for step in (cluster.submit, *[cluster.replace_oldest] * rounds):
            done = 0
            while done < pods:
                done += step()
            if not peaks:
                cluster.recorder.begin(cluster.now)
            cluster.advance(60)
            peaks.append(peak_mib(os.getpid()))
            blocks.append(sys.getallocatedblocks())
            progress(f"{peaks[-1]:.0f} MiB, and a file of {file.path.stat().st_size >> 20} MiB")
    return peaks, blocks


def run(
    nodes: Annotated[int, typer.Option(min=1)] = 5000,
    pods: Annotated[int, typer.Option(min=1)] = 50_000,
    mix: Mix = Mix.MIXED,
    rounds: Annotated[int, typer.Option(min=1, help="In which every pod is replaced.")] = 4,
    out: Annotated[Path, typer.Option(dir_okay=False)] = Path("build/bench/record-memory.json"),
) -> None:
    """Measure the peak memory of `record`, and whether it grows while pods come and go."""
    # In a process of its own, since the other benchmarks' imports take over 50 MiB.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        peaks, blocks = process.submit(_measure, nodes, pods, mix, rounds).result()
    rows = ([f"{n * pods:,}", figure(peaks[n]), f"{blocks[n]:,}"] for n in range(rounds + 1))
    gained = (blocks[-1] - blocks[-2]) / pods
    targets = [
        Target("Peak MiB", peaks[-1], 300),
        Target("Objects gained for each pod that the last round replaced", gained, 0.1),
    ]
    tables = [table(("Pods replaced", "Peak MiB", "Python objects"), rows)]
    print(save(out, tables, targets, peaks=peaks, blocks=blocks))
