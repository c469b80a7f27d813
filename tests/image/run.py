"""Runs the image's tests in namespaces and cgroups of their own. The arguments are pytest's.

They have no route out, and leave the host's sysctls alone. Their processes end with the command,
even after `kill -9`. The images and the last run's logs stay in build/image/. The first run
downloads pyspark (450 MB), and the host's Java must be version 17 or 21, in a build that runs on
Debian 12.
"""

import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import anyio

from reconciler.sandbox.binaries import FOLDER_VARIABLE, find_binaries
from reconciler.sandbox.process import dying_with_us
from release.tools import Failed, contained, exit_after
from tests.image.host import ARCHIVES, CGROUPS, LOGS, check_host

HERE = Path(__file__).parent
_PREFIX = "gang-reconciler-image-test-"
_EXIT_SECONDS = 30


def main():
    check_host()
    if not all(archive.exists() for archive in ARCHIVES.values()):
        raise Failed("The images are not built. Run `make test-image`.")
    binaries = anyio.run(find_binaries)  # there is no network inside
    shutil.rmtree(LOGS, ignore_errors=True)
    pytest = [sys.executable, "-m", "pytest", HERE, "-v", f"--basetemp={LOGS}", *sys.argv[1:]]
    namespaces = contained("--net", "--uts", "--ipc", "--cgroup", "bash", HERE / "enter.sh")
    with _own_cgroups() as cgroups:
        child = subprocess.Popen(
            dying_with_us([shutil.which("env"), *namespaces, *pytest]),
            env=os.environ | {FOLDER_VARIABLE: str(binaries)},
            start_new_session=True,
            preexec_fn=lambda: [(each / "cgroup.procs").write_text("0") for each in cgroups],
        )
        try:
            code = child.wait()
        finally:
            child.kill()  # and with it the namespace's first process, and with that all others
            child.wait()
    print(f"The logs are in {LOGS}")
    return code


@contextmanager
def _own_cgroups():
    """A new child of our cgroup in each hierarchy, so the limits that we are under still hold."""
    made = []
    try:
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers:
                parent = CGROUPS / controllers.removeprefix("name=") / path.lstrip("/")
                _remove_abandoned(parent)
                (own := parent / f"{_PREFIX}{os.getpid()}").mkdir()
                made.append(own)
                if controllers == "cpuset":  # it starts with none, and so takes no process
                    for name in ("cpuset.cpus", "cpuset.mems"):
                        (own / name).write_text((parent / name).read_text())
        yield made
    finally:
        for own in made:
            _remove(own)


def _remove_abandoned(parent):
    for cgroup in parent.glob(f"{_PREFIX}*"):
        if not Path("/proc", cgroup.name.removeprefix(_PREFIX)).exists():  # it got SIGKILL
            _remove(cgroup)


def _remove(cgroup):
    give_up = time.monotonic() + _EXIT_SECONDS
    while cgroup.exists():
        try:
            for folder, _, _ in os.walk(cgroup, topdown=False):
                Path(folder).rmdir()
        except OSError as error:  # busy, until its processes have died
            if time.monotonic() > give_up:
                raise Failed(f"Cannot remove the cgroup {cgroup}: {error}") from None
            time.sleep(0.1)


if __name__ == "__main__":
    exit_after(main)
