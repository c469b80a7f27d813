import os
import select
import sys

import pytest

from reconciler.sandbox.binaries import FOLDER_VARIABLE, find_binaries
from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.process import Process

PARENT = """
import pathlib, signal, sys
from reconciler.sandbox.process import Process
child = "import os, signal; print(os.getpid(), flush=True); signal.pause()"
Process("child", [sys.executable, "-c", child], pathlib.Path(sys.argv[1]))
signal.pause()
"""


def python(directory, code, *arguments):
    return Process("python", [sys.executable, "-c", code, *arguments], directory / "python.log")


async def never():
    return False


async def test_a_child_dies_when_its_parent_is_killed(tmp_path):
    parent = python(tmp_path, PARENT, tmp_path / "python.log")

    async def child_has_spoken():
        return parent.log().endswith("\n")

    await parent.until(child_has_spoken, "a parent", timeout=30)
    child = os.pidfd_open(int(parent.log()))
    parent.kill()
    exited, _, _ = select.select([child], [], [], 30)
    os.close(child)
    assert exited


async def test_a_child_inherits_no_way_to_the_users_cluster(tmp_path, monkeypatch):
    for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST", "RECONCILER_NAMESPACE", "HTTPS_PROXY"):
        monkeypatch.setenv(name, "the-users-own")
    child = python(tmp_path, "import os; print(*os.environ.values())")

    assert await child.wait() == 0
    assert os.environ["PATH"] in child.log()
    assert "the-users-own" not in child.log()


async def test_a_program_that_dies_at_start_is_reported_with_its_log(tmp_path):
    child = python(tmp_path, "raise SystemExit('no such flag')")
    with pytest.raises(SandboxError, match=r"(?s)code 1 before it was ready.*no such flag"):
        await child.until(never, "ready", timeout=30)


async def test_a_named_folder_of_binaries_is_used_if_it_is_complete(plane, tmp_path, monkeypatch):
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))
    for name in ("etcd", "kube-apiserver", "kubectl", "helm"):
        (tmp_path / name).symlink_to(plane.binaries / name)
    with pytest.raises(SandboxError, match="has no executable kube-controller-manager"):
        await find_binaries()

    (tmp_path / "kube-controller-manager").symlink_to(plane.binaries / "kube-controller-manager")
    assert await find_binaries() == tmp_path
