"""A cluster of one real node, inside the namespaces that enter.sh has prepared."""

import json
import shutil
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import trustme

from reconciler.sandbox.binaries import find_binaries
from reconciler.sandbox.control_plane import ControlPlane
from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.nodes import GPU
from reconciler.sandbox.process import LOOPBACK, Process
from tests.image.host import ARCHIVES, CNI_PLUGINS, SLEEPER

NODE, GPUS = "node", 8
NODE_GRACE_SECONDS = 25  # after which a silent node is unreachable
API_ADDRESS, NODE_ADDRESS, POD_ADDRESSES = "10.96.0.1", "10.200.0.1", "10.244.0.0/24"
POD_LOGS = Path("/var/log/pods")
_STATE = Path("/var/lib")
_SOCKET = "/run/containerd/containerd.sock"
_CONTAINERD = f"""\
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{SLEEPER}"
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
cni = {{bin_dir = "{CNI_PLUGINS}", conf_dir = "{_STATE}/cni-config"}}
"""
_NETWORK = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "plugins": [
        {
            "type": "bridge",
            "isDefaultGateway": True,
            "ipam": {"type": "host-local", "subnet": POD_ADDRESSES},
        }
    ],
}
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": f"unix://{_SOCKET}",
    "volumePluginDir": f"{_STATE}/volume-plugins",
    "cgroupDriver": "cgroupfs",
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    "resolvConf": "",
    "oomScoreAdj": 0,
    "imageGCHighThresholdPercent": 100,
}


class ReachablePlane(ControlPlane):
    """The sandbox's control plane, where pods look for it, and with every controller on."""

    def _write_credentials(self):
        super()._write_credentials()
        self.port = 443
        authority = trustme.CA()
        server = authority.issue_cert(LOOPBACK, API_ADDRESS)
        authority.cert_pem.write_to_path(self.ca_file)
        server.cert_chain_pems[0].write_to_path(self.cert_file)
        server.private_key_pem.write_to_path(self.key_file)

    def _start(self, program, **flags):
        if program == "kube-apiserver":
            flags |= {"bind_address": "0.0.0.0", "enable_aggregator_routing": True}
            del flags["disable_admission_plugins"]
        if program == "kube-controller-manager":
            flags |= {"controllers": "*", "node_monitor_grace_period": f"{NODE_GRACE_SECONDS}s"}
        return super()._start(program, **flags)


@asynccontextmanager
async def real_node(directory):
    """Yields the control plane. Nothing is stopped: it all ends with the namespaces."""
    plane = ReachablePlane(directory, await find_binaries(), _STATE / "etcd")
    async with anyio.create_task_group() as starting:
        starting.start_soon(_start_containerd, directory)
        await plane._run(controllers=True, device_gates=False)
    await _start_kubelet(plane)
    async with plane.kube_scheduler():
        try:
            yield plane
        finally:
            shutil.copytree(POD_LOGS, directory / "pods")


async def _start_containerd(directory):
    _write(_STATE / "cni-config/pods.conflist", json.dumps(_NETWORK))
    config = _write(directory / "containerd.toml", _CONTAINERD)
    command = [shutil.which("containerd"), f"--config={config}"]
    containerd = Process("containerd", command, directory / "containerd.log")
    await containerd.until(anyio.Path(_SOCKET).exists, "listening", 60)
    for archive in ARCHIVES.values():
        await anyio.run_process(["ctr", "--namespace=k8s.io", "images", "import", archive])


async def _start_kubelet(plane):
    config = _write(plane.directory / "kubelet.json", json.dumps(_KUBELET))
    flags = [f"--config={config}", f"--kubeconfig={plane.kubeconfig}", f"--node-ip={NODE_ADDRESS}"]
    command = [plane.binaries / "kubelet", *flags]
    kubelet = Process("kubelet", command, plane.directory / "kubelet.log")

    async def shows(path, text):
        try:
            return await plane.kubectl("get", "node", NODE, f"-ojsonpath={{{path}}}") == text
        except SandboxError:
            return False

    ready = '.status.conditions[?(@.type=="Ready")].status'
    await kubelet.until(lambda: shows(ready, "True"), "ready", 120)
    gpus = json.dumps({"status": {"capacity": {GPU: GPUS}, "allocatable": {GPU: GPUS}}})
    await plane.kubectl("patch", "node", NODE, "--subresource=status", f"--patch={gpus}")


def _write(file, text):
    file.parent.mkdir(exist_ok=True)
    file.write_text(text)
    return file
