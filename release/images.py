"""Container images, built by buildah with no daemon and no registry."""

import os
import platform
import sys
from pathlib import Path

import yaml

from release.tools import Failed, contained, require, run
from release.wheels import download_wheels

PROGRAMS = {"buildah": "buildah", "mmdebstrap": "mmdebstrap", "unshare": "util-linux"}
_DEBIAN = "bookworm"
_PACKAGES = (
    "ca-certificates",
    "libstdc++6",  # for re2 and NumPy
    "python-is-python3",
    "python3",
    "python3-pip",
)


def check_host(programs: dict[str, str] = PROGRAMS) -> None:
    if sys.platform != "linux" or os.geteuid():
        raise Failed("This needs root on Linux, to make namespaces and to build images in them.")
    require(programs)
    try:
        run(*contained("true"))
    except Failed as failure:
        raise Failed(f"Cannot make namespaces. Is this a container? {failure}") from None


def version_of(source: Path) -> str:
    return str(yaml.safe_load((source / "helm/Chart.yaml").read_text())["appVersion"])


def bootstrap_debian(tarball: Path) -> None:
    """A root file system with Python, from Debian's packages."""
    unfinished = tarball.with_suffix(".unfinished.tar")
    run(
        *contained("sh", "-c", 'mount -t tmpfs none /var/tmp && TMPDIR=/var/tmp "$@"', "sh"),
        *("mmdebstrap", "--variant=essential", f"--include={','.join(_PACKAGES)}"),
        "--dpkgopt=path-exclude=/usr/share/man/*",
        "--dpkgopt=path-exclude=/usr/share/locale/*",
        *(_DEBIAN, unfinished),
    )
    unfinished.rename(tarball)


class Builder:
    """Keeps its images in a folder, apart from the host's."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def from_scratch(self, name: str, content: Path, *config: str) -> None:
        """`content` is a folder or a tarball, and `config` options of `buildah config`."""
        container = self._buildah("from", "scratch").strip()
        self._buildah("add", container, content, "/")
        self._buildah("config", "--env=PATH=/usr/bin:/bin", *config, container)
        self._buildah("commit", "--rm", container, name)

    def extend(self, name: str, base: str, content: dict[str, Path], *config: str) -> None:
        """`content` has the file or folder to copy to each path of the image."""
        container = self._buildah("from", base).strip()
        for destination, source in content.items():
            self._buildah("copy", container, source, destination)
        self._buildah("config", *config, container)
        self._buildah("commit", "--rm", container, name)

    def from_dockerfile(self, name: str, source: Path, base: str, *labels: str) -> None:
        """The host's pip fetches the wheels, so the build needs none of its index settings."""
        wheels, pip_config = self._folder / "wheels", self._folder / "pip.conf"
        download_wheels(source, platform.machine(), wheels)
        pip_config.write_text("[global]\nno-index = true\nfind-links = /wheels\n")
        self._buildah(
            *("build", "--isolation=chroot", f"--build-arg=BASE={base}", f"--tag={name}"),
            *(f"--volume={wheels}:/wheels:ro", f"--volume={pip_config}:/etc/pip.conf:ro"),
            *(f"--label={label}" for label in labels),
            source,
        )

    def save(self, name: str, archive: Path) -> None:
        self._buildah("push", name, f"oci-archive:{archive}:{name}")

    def _buildah(self, *arguments: str | Path) -> str:
        return run(
            *contained("env", f"TMPDIR={self._folder}", "buildah", "--storage-driver=vfs"),
            *(f"--root={self._folder / 'images'}", f"--runroot={self._folder / 'run'}"),
            *arguments,
        )
