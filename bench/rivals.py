"""YuniKorn and Volcano as contenders. Their programs are the caller's own builds.

Volcano has its default plugins, and its PodGroups are made beforehand. YuniKorn listens on every
address, so the race needs a network of its own:

    unshare -rn sh -c 'ip link set lo up; exec python -m bench throughput -w plain -w gangs
      --nodes 500 --pods 1000 --repeats 1 --cap 30
      --yunikorn SHIM --volcano VC_SCHEDULER --volcano-crds CRD_FOLDER'
"""

from dataclasses import dataclass
from pathlib import Path

from bench.stage import NAMESPACE, BenchError, Stage
from reconciler.kube.api import Json
from reconciler.model import keys
from reconciler.model.declaration import read_declaration
from reconciler.sandbox.objects import annotations_of, labels_of
from reconciler.sandbox.process import Process
from tests.support.manifests import config_map, manifest

_VOLCANO_API, _VOLCANO_QPS = "scheduling.volcano.sh/v1beta1", 5000


@dataclass(frozen=True)
class Rivals:
    yunikorn: Path | None = None  # its scheduler
    yunikorn_qps: int = 300
    volcano: Path | None = None  # vc-scheduler
    volcano_crds: Path | None = None


def require_own_network() -> None:
    """Raise BenchError unless nothing outside can reach a port, as in a new network namespace."""
    _, *routes = Path("/proc/net/route").read_text().splitlines()
    if routes:
        raise BenchError(
            "YuniKorn listens on port 9080 of every address. Give the benchmark a network of its "
            "own: unshare -rn sh -c 'ip link set lo up; exec python -m bench throughput ...'"
        )


async def prepare_yunikorn(stage: Stage, rivals: Rivals) -> None:
    limit = str(rivals.yunikorn_qps)
    settings = {"kubernetes.qps": limit, "kubernetes.burst": limit, "log.level": "WARN"}
    await stage.create([config_map("yunikorn-defaults", settings)])


def start_yunikorn(stage: Stage, rivals: Rivals) -> Process:
    assert rivals.yunikorn is not None
    require_own_network()
    variables = {"KUBECONFIG": str(stage.plane.kubeconfig), "NAMESPACE": NAMESPACE}
    return Process("YuniKorn", [rivals.yunikorn], stage.plane.directory / "yunikorn.log", variables)


async def prepare_volcano(stage: Stage, rivals: Rivals, pods: list[Json]) -> None:
    """Do what its controller would: open the queues, and give each application a PodGroup."""
    assert rivals.volcano_crds is not None
    kubectl = stage.plane.kubectl
    await kubectl("create", "--filename", rivals.volcano_crds)
    await kubectl("wait", "--for=condition=Established", "--all", "crd")
    queues = f"/apis/{_VOLCANO_API}/queues"
    for name, spec in (("root", {}), ("default", {"parent": "root"})):
        queue = manifest(_VOLCANO_API, "Queue", name, spec={"weight": 1, **spec})
        stored = await stage.api.create(queues, queue)
        await stage.api.replace(f"{queues}/{name}/status", stored | {"status": {"state": "Open"}})
    await stage.create(pod_groups(pods))


def pod_groups(pods: list[Json]) -> list[Json]:
    sizes = {labels_of(pod)[keys.APP_ID]: _gang_size(pod) for pod in pods}
    return [
        manifest(_VOLCANO_API, "PodGroup", name, spec={"minMember": size, "queue": "default"})
        for name, size in sizes.items()
    ]


def for_volcano(pod: Json) -> Json:
    group = {"scheduling.k8s.io/group-name": labels_of(pod)[keys.APP_ID]}
    meta = pod["metadata"] | {"annotations": group}
    return pod | {"metadata": meta, "spec": pod["spec"] | {"schedulerName": "volcano"}}


def start_volcano(stage: Stage, rivals: Rivals) -> Process:
    assert rivals.volcano is not None
    directory = stage.plane.directory
    flags = (
        f"--kubeconfig={stage.plane.kubeconfig}",
        "--leader-elect=false",
        f"--kube-api-qps={_VOLCANO_QPS}",
        f"--kube-api-burst={2 * _VOLCANO_QPS}",
    )
    variables = {"DEBUG_SOCKET_DIR": str(directory)}
    return Process("Volcano", [rivals.volcano, *flags], directory / "volcano.log", variables)


def _gang_size(pod: Json) -> int:
    declared = read_declaration(annotations_of(pod))
    return declared.size if declared else 1
