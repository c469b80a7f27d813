"""The Kubernetes programs that the sandbox runs, fetched once from conda-forge."""

import hashlib
import os
import re
import shutil
import sys
from pathlib import Path

import anyio
import rattler
from filelock import AsyncFileLock
from platformdirs import user_cache_path

from reconciler.sandbox.errors import SandboxError

FOLDER_VARIABLE = "RECONCILER_SANDBOX_BINARIES"
VERSION_VARIABLE = "RECONCILER_SANDBOX_KUBERNETES"
DEFAULT_VERSION = "1.34.3"
CHANNEL = "conda-forge"
REQUIRED = ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "helm")


async def find_binaries() -> Path:
    """Return the folder with etcd, the Kubernetes servers, kubectl and helm."""
    if sys.platform != "linux":
        raise SandboxError(
            "The sandbox runs on Linux only, as the Kubernetes servers do. "
            "`reconciler demo --kubeconfig FILE` uses a cluster of your own, such as kind's."
        )
    if named := os.environ.get(FOLDER_VARIABLE):
        return _checked(Path(named))
    packages = wanted_packages()
    pins = hashlib.sha256(" ".join(packages).encode()).hexdigest()[:12]
    prefix = user_cache_path("gang-reconciler", ensure_exists=True) / f"sandbox-{pins}"
    complete = anyio.Path(prefix / ".complete")
    async with AsyncFileLock(prefix.with_suffix(".lock")):
        if not await complete.exists():
            await _fetch(packages, prefix)
            await complete.touch()
    return prefix / "bin"


def wanted_packages() -> tuple[str, ...]:
    given = os.environ.get(VERSION_VARIABLE, "").strip() or DEFAULT_VERSION
    if not (version := re.fullmatch(r"v?(\d+\.\d+)(\.\d+)?", given)):
        raise SandboxError(f"{VERSION_VARIABLE} is {given!r}. Give a version: 1.33, or 1.33.4.")
    minor, patch = version.groups()
    pin = f"=={minor}{patch}" if patch else f"={minor}"
    return (
        "etcd==3.4.16",
        f"kubernetes-client{pin}",
        "kubernetes-helm==3.19.0",
        f"kubernetes-server{pin}",
    )


def _checked(folder: Path) -> Path:
    folder = folder.expanduser().absolute()
    if missing := [name for name in REQUIRED if not shutil.which(folder / name)]:
        raise SandboxError(
            f"{FOLDER_VARIABLE} names {folder}, which has no executable {', '.join(missing)}."
        )
    return folder


async def _fetch(packages: tuple[str, ...], prefix: Path) -> None:
    print(f"Fetching {', '.join(packages)} from {CHANNEL} into {prefix}", file=sys.stderr)
    shutil.rmtree(prefix, ignore_errors=True)  # what an interrupted fetch left
    downloads = prefix.with_suffix(".downloads")
    try:
        records = await rattler.solve(
            [CHANNEL],
            packages,
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=True)
    except Exception as error:  # rattler's errors share no base class
        raise SandboxError(
            f"Could not fetch the Kubernetes programs from {CHANNEL}: {error}\n"
            f"Try again, or set {FOLDER_VARIABLE} to a folder with {', '.join(REQUIRED)}."
        ) from error
    shutil.rmtree(downloads)
