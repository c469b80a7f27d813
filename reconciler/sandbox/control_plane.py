"""A real etcd, API server and controller manager on loopback, with no container runtime."""

import os
import re
import secrets
import shutil
import ssl
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import aiohttp
import anyio
import trustme
import yaml

from reconciler.sandbox.binaries import find_binaries
from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.process import LOOPBACK, Process, free_port, isolated_environment

START_SECONDS = 120
_TMPFS = Path("/dev/shm")
_TMPFS_BYTES_NEEDED = 2**30  # a container's default of 64 MiB cannot hold etcd's log
_ETCD_PREFIX = "gang-reconciler-etcd-"
# What managed clusters and distributions add to the defaults.
_ADMISSION_PLUGINS = (
    "ExtendedResourceToleration",
    "NodeRestriction",
    "OwnerReferencesPermissionEnforcement",
    "PodNodeSelector",
    "PodTolerationRestriction",
)
# What is on by default from Kubernetes 1.36.
_DEVICE_GATES = (
    "DRAConsumableCapacity",
    "DRADeviceBindingConditions",
    "DRADeviceTaints",
    "DRAExtendedResource",
    "DRAPartitionableDevices",
)


class ControlPlane:
    def __init__(
        self, directory: Path, binaries: Path, etcd_data: Path, api_flags: Mapping[str, object]
    ) -> None:
        self._api_flags = api_flags
        self.directory = directory
        self.binaries = binaries
        self.port = free_port()
        self.admin_token = secrets.token_hex(16)
        self.ca_file = directory / "ca.crt"
        self.cert_file = directory / "server.crt"
        self.key_file = directory / "server.key"
        self._signing_key_file = directory / "service-accounts.key"
        self._token_file = directory / "tokens.csv"
        self._etcd_data = etcd_data
        self._etcd_url = f"https://{LOOPBACK}:{free_port()}"
        self._etcd_peer_url = f"https://{LOOPBACK}:{free_port()}"
        self.has_devices = False  # which is to say that it is 1.34 or later
        """Whether it serves `resource.k8s.io/v1`, as Kubernetes does from 1.34."""
        self._gates: list[str] = []
        self._processes: dict[str, Process] = {}
        self._write_credentials()
        self.kubeconfig = self.write_kubeconfig(directory / "kubeconfig")

    def write_kubeconfig(
        self, path: Path, *, port: int | None = None, token: str | None = None
    ) -> Path:
        """Write a kubeconfig for the administrator or another token, on this or another port."""
        cluster = {
            "server": f"https://{LOOPBACK}:{port or self.port}",
            "certificate-authority": str(self.ca_file),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": {"token": token or self.admin_token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
            "current-context": "sandbox",
        }
        _write_private(path, yaml.safe_dump(config).encode())
        return path

    async def restart_api_server(self) -> None:
        """Kill the API server and start it again on the same port."""
        self._processes["kube-apiserver"].kill()
        self._start_api_server()
        await self._until_served("kube-apiserver", "/readyz")

    async def restart_etcd(self) -> None:
        """Kill etcd and start it again with its data."""
        self._processes["etcd"].kill()
        self._start_etcd()
        await self._until_served("etcd", "/api/v1/namespaces/default")
        await self._until_served("etcd", "/readyz")

    async def kubectl(self, *arguments: str | Path, stdin: str | None = None) -> str:
        """Run kubectl as the administrator, and return what it prints."""
        result = await anyio.run_process(
            [self.binaries / "kubectl", *arguments],
            input=stdin.encode() if stdin else None,
            env=isolated_environment()
            | {
                "KUBECONFIG": str(self.kubeconfig),
                "KUBECACHEDIR": str(self.directory / "kubectl-cache"),
                "KUBERC": "off",
            },
            check=False,
        )
        if result.returncode:
            raise SandboxError(f"kubectl failed: {result.stderr.decode().strip()}")
        return result.stdout.decode()

    @asynccontextmanager
    async def kube_scheduler(
        self, *, qps: int = 50, without_gate: str = "", **settings: object
    ) -> AsyncIterator[Process]:
        """Run the real kube-scheduler, which serves pods that name `default-scheduler`."""
        config_file = self.directory / "kube-scheduler.yaml"
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
            "clientConnection": {"kubeconfig": str(self.kubeconfig), "qps": qps, "burst": 2 * qps},
            **settings,
        }
        config_file.write_text(yaml.safe_dump(config))
        port, gates = free_port(), [gate for gate in self._gates if gate != without_gate]
        process = self._start(
            "kube-scheduler", config=config_file, **self._serving(port), **_turning_on(gates)
        )
        try:
            await self._until_served("kube-scheduler", "/readyz", port=port)
            yield process
        finally:
            process.kill()

    async def _run(self, *, controllers: bool, device_gates: bool) -> None:
        self._start_etcd()
        offered = await self._offered_gates()
        self.has_devices = "DynamicResourceAllocation" not in offered
        if device_gates and self.has_devices:
            self._gates = [gate for gate in _DEVICE_GATES if gate in offered]
        await self._until_answered("etcd", f"{self._etcd_url}/health")
        self._start_api_server()
        await self._until_served("kube-apiserver", "/readyz")
        await self._until_served("kube-apiserver", "/api/v1/namespaces/default")
        if controllers:
            self._start_controller_manager()
            await self._until_served(
                "kube-controller-manager", "/api/v1/namespaces/default/serviceaccounts/default"
            )

    async def _offered_gates(self) -> set[str]:
        """Return the feature gates of this version that are not stable yet."""
        usage = await anyio.run_process(
            [self.binaries / "kube-apiserver", "--help"], env=isolated_environment(), check=False
        )
        return set(re.findall(r"(\w+)=true\|false", usage.stdout.decode()))

    def _stop(self) -> None:
        for process in reversed(self._processes.values()):
            process.kill()

    def _write_credentials(self) -> None:
        authority = self.authority = trustme.CA()
        server = authority.issue_cert(LOOPBACK, "localhost")
        self.ca_file.write_bytes(authority.cert_pem.bytes())
        self.cert_file.write_bytes(server.cert_chain_pems[0].bytes())
        _write_private(self.key_file, server.private_key_pem.bytes())
        _write_private(self._signing_key_file, trustme.CA().private_key_pem.bytes())
        _write_private(self._token_file, f"{self.admin_token},admin,1,system:masters\n".encode())

    def _start(self, program: str, **flags: object) -> Process:
        if not shutil.which(self.binaries / program):
            raise SandboxError(f"{self.binaries} has no executable {program}.")
        arguments = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
        self._processes[program] = Process(
            program, [self.binaries / program, *arguments], self.directory / f"{program}.log"
        )
        return self._processes[program]

    def _serving(self, port: int) -> dict[str, object]:
        return {
            "bind_address": LOOPBACK,
            "secure_port": port,
            "tls_cert_file": self.cert_file,
            "tls_private_key_file": self.key_file,
        }

    def _start_etcd(self) -> None:
        self._start(
            "etcd",
            data_dir=self._etcd_data,
            listen_client_urls=self._etcd_url,
            advertise_client_urls=self._etcd_url,
            listen_peer_urls=self._etcd_peer_url,
            initial_advertise_peer_urls=self._etcd_peer_url,
            initial_cluster=f"default={self._etcd_peer_url}",
            cert_file=self.cert_file,
            key_file=self.key_file,
            trusted_ca_file=self.ca_file,
            client_cert_auth=True,
            peer_cert_file=self.cert_file,
            peer_key_file=self.key_file,
            peer_trusted_ca_file=self.ca_file,
            peer_client_cert_auth=True,
            # A lone member has nobody to wait for, and so starts sooner.
            heartbeat_interval=20,
            election_timeout=100,
        )

    def _start_api_server(self) -> None:
        self._start(
            "kube-apiserver",
            **self._serving(self.port),
            advertise_address=LOOPBACK,
            endpoint_reconciler_type="none",
            etcd_servers=self._etcd_url,
            etcd_cafile=self.ca_file,
            etcd_certfile=self.cert_file,
            etcd_keyfile=self.key_file,
            token_auth_file=self._token_file,
            client_ca_file=self.ca_file,
            authorization_mode="RBAC",
            service_account_issuer=f"https://{LOOPBACK}:{self.port}",
            service_account_key_file=self._signing_key_file,
            service_account_signing_key_file=self._signing_key_file,
            service_cluster_ip_range="10.96.0.0/16",
            enable_admission_plugins=",".join(_ADMISSION_PLUGINS),
            # It taints each new node not-ready, and only the node lifecycle controller lifts that.
            disable_admission_plugins="TaintNodesByCondition",
            # Streaming lists need etcd 3.4.31. With them on, a watch from no version gets an error.
            feature_gates=",".join([*(f"{gate}=true" for gate in self._gates), "WatchList=false"]),
            # With device taints on, the other programs wait until they can list DeviceTaintRules.
            **({"runtime_config": "resource.k8s.io/v1alpha3=true"} if self._gates else {}),
            **self._api_flags,
        )

    def _start_controller_manager(self) -> None:
        self._start(
            "kube-controller-manager",
            kubeconfig=self.kubeconfig,
            secure_port=0,
            leader_elect=False,
            # Simulated nodes send no heartbeats, and have no kubelet cache for a TTL to tune.
            controllers="*,-node-lifecycle-controller,-ttl-controller",
            # Webhooks then see the callers that they would see in a real cluster.
            use_service_account_credentials=True,
            service_account_private_key_file=self._signing_key_file,
            root_ca_file=self.ca_file,
            flex_volume_plugin_dir=self.directory / "volume-plugins",
            **_turning_on(self._gates),
        )

    async def _until_served(self, program: str, path: str, *, port: int | None = None) -> None:
        await self._until_answered(program, f"https://{LOOPBACK}:{port or self.port}{path}")

    async def _until_answered(self, program: str, url: str) -> None:
        tls = ssl.create_default_context(cafile=self.ca_file)
        tls.load_cert_chain(self.cert_file, self.key_file)
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls),
            headers={"Authorization": f"Bearer {self.admin_token}"},
            timeout=aiohttp.ClientTimeout(total=5),
        ) as session:

            async def answers() -> bool:
                try:
                    async with session.get(url) as response:
                        return response.ok
                except (aiohttp.ClientError, TimeoutError):
                    return False

            await self._processes[program].until(answers, "ready", START_SECONDS)


@asynccontextmanager
async def control_plane(
    directory: Path, *, controllers: bool = True, device_gates: bool = True, **api_flags: object
) -> AsyncIterator[ControlPlane]:
    """Run a control plane, with its credentials and logs in the directory.

    Further keywords are flags of the API server, such as `audit_log_path`.
    """
    binaries = await find_binaries()
    directory = _prepared(directory)
    with _etcd_data(directory) as etcd_data:
        plane = ControlPlane(directory, binaries, etcd_data, api_flags)
        try:
            await plane._run(controllers=controllers, device_gates=device_gates)
            yield plane
        finally:
            plane._stop()


def _turning_on(gates: list[str]) -> dict[str, object]:
    return {"feature_gates": ",".join(f"{gate}=true" for gate in gates)} if gates else {}


def _prepared(directory: Path) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    return directory.absolute()


@contextmanager
def _etcd_data(fallback: Path) -> Iterator[Path]:
    """Yield a folder for etcd, in memory if there is space, since etcd syncs on every write."""
    in_memory = os.access(_TMPFS, os.W_OK) and shutil.disk_usage(_TMPFS).free > _TMPFS_BYTES_NEEDED
    parent = _TMPFS if in_memory else fallback
    for folder in parent.glob(f"{_ETCD_PREFIX}*-*"):
        owner = folder.name.removeprefix(_ETCD_PREFIX).partition("-")[0]
        if not Path("/proc", owner).exists():  # it was killed, and could not clean up
            shutil.rmtree(folder, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=f"{_ETCD_PREFIX}{os.getpid()}-", dir=parent) as name:
        yield Path(name)


def _write_private(path: Path, content: bytes) -> None:
    path.touch(mode=0o600)
    path.write_bytes(content)
