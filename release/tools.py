"""Running the programs that a build needs."""

import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NoReturn

from reconciler.sandbox.errors import SandboxError

ROOT = Path(__file__).parents[1]


class Failed(Exception):
    """Its text says what to do."""


def require(packages: Mapping[str, str]) -> None:
    """Takes each program with the Debian package that has it."""
    missing = {package for program, package in packages.items() if not shutil.which(program)}
    if missing:
        raise Failed(
            "Programs are missing. On Debian:\n"
            f"  apt-get install --no-install-recommends {' '.join(sorted(missing))}"
        )


def run(*command: str | Path, cwd: Path = ROOT) -> str:
    """Returns what it printed."""
    with subprocess.Popen(
        command, cwd=cwd, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        try:
            printed, complaints = child.communicate()
        finally:  # when interrupted, it must be gone before its files are
            child.kill()
            child.wait()
    if child.returncode:
        tail = "\n".join((printed + complaints).splitlines()[-30:])
        raise Failed(f"{shlex.join(map(str, command))} failed:\n{tail}")
    return printed


def contained(*command: str | Path) -> list[str | Path]:
    """A command whose mounts and children go when it does, however it ends."""
    return ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", *command]


def export(commit: str, folder: Path) -> Path:
    """The files of a commit, and nothing else that lies in the checkout."""
    folder.mkdir()
    archive = folder.with_name(f"{folder.name}.tar")
    run("git", "archive", f"--output={archive}", commit)
    run("tar", "--extract", f"--file={archive}", cwd=folder)
    archive.unlink()
    return folder


def exit_after(work: Callable[[], int | None]) -> NoReturn:
    """A signal unwinds the work, so that it cleans up."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, _unwind)
    try:
        sys.exit(work())
    except (Failed, SandboxError) as failure:
        sys.exit(str(failure))


def _unwind(number: int, _frame: object) -> NoReturn:
    for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(each, signal.SIG_IGN)  # a second one would cut the clean-up short
    sys.exit(128 + number)
