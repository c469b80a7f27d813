"""Child processes that log to a file, never see the user's cluster, and die with their parent."""

import os
import secrets
import signal
import socket
import subprocess
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import anyio

from reconciler.sandbox.errors import SandboxError

LOOPBACK = "127.0.0.1"
POLL_SECONDS = 0.05

# Asks Linux for SIGKILL when the parent dies (PR_SET_PDEATHSIG), then becomes the program.
# A preexec_fn could do the same, but may deadlock in a parent that has threads.
_DIE_WITH_PARENT = """
import ctypes, os, signal, sys
if sys.platform == "linux":
    ctypes.CDLL(None).prctl(1, signal.SIGKILL)
if os.getppid() == int(sys.argv[1]):
    os.execv(sys.argv[2], sys.argv[2:])
"""
_ports_given: set[int] = set()


def free_port() -> int:
    """Return a free port below the ephemeral range, where no outgoing connection takes it."""
    while True:
        port = 10_000 + secrets.randbelow(20_000)
        if port not in _ports_given:
            with socket.socket() as probe, suppress(OSError):
                probe.bind((LOOPBACK, port))
                _ports_given.add(port)
                return port


def isolated_environment() -> dict[str, str]:
    """Return our environment, less what could lead a child to another cluster or a proxy."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("KUBE", "ETCD", "HELM_", "RECONCILER_"))
        and not name.lower().endswith("_proxy")
    }


def dying_with_us(command: Sequence[str | Path]) -> list[str | Path]:
    return [sys.executable, "-I", "-S", "-c", _DIE_WITH_PARENT, str(os.getpid()), *command]


class Process:
    """A running program. Start it from a thread that lasts: the kernel ties it to that thread."""

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        log_file: Path,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self.log_file = log_file
        self.paused = False
        with log_file.open("ab") as log:
            self._child = subprocess.Popen(
                dying_with_us(command),
                env=isolated_environment() | dict(environment or {}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # Ctrl-C then reaches only the parent, which stops its children in order.
                start_new_session=True,
            )

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def exit_code(self) -> int | None:
        """None while it runs; minus the signal's number if one ended it."""
        return self._child.poll()

    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def log_tail(self, lines: int = 20) -> str:
        return "\n".join(self.log().splitlines()[-lines:])

    def kill(self) -> None:
        """Send SIGKILL, and wait until the process is gone."""
        self._child.kill()
        self._child.wait()

    async def terminate(self, timeout: float = 30) -> int:
        """Send SIGTERM, and return the exit code."""
        self._child.terminate()
        return await self.wait(timeout)

    def pause(self) -> None:
        self._child.send_signal(signal.SIGSTOP)
        self.paused = True

    def resume(self) -> None:
        self._child.send_signal(signal.SIGCONT)
        self.paused = False

    async def wait(self, timeout: float = 30) -> int:
        with anyio.move_on_after(timeout):
            while (code := self.exit_code) is None:  # noqa: ASYNC110
                await anyio.sleep(POLL_SECONDS)
            return code
        raise self._failure(f"did not exit within {timeout:g} s")

    async def until(self, check: Callable[[], Awaitable[bool]], what: str, timeout: float) -> None:
        """Poll until the check passes. Fails at once, with the log, if the process ends."""
        with anyio.move_on_after(timeout):
            while not await check():
                if self.exit_code is not None:
                    raise self._failure(f"exited with code {self.exit_code} before it was {what}")
                await anyio.sleep(POLL_SECONDS)
            return
        raise self._failure(f"was not {what} within {timeout:g} s")

    def _failure(self, problem: str) -> SandboxError:
        return SandboxError(f"{self.name} {problem}. {self.log_file} ends:\n{self.log_tail()}")
