"""A replica forked from a process that has done the imports, which are most of a start's time.

Forks share their parent's hash seed. So two parents take turns, and a replica's successor or
standby hashes strings differently, as it would in a cluster. A test that sets PYTHONPATH, or
another variable that Python reads as it starts, gets a new interpreter.
"""

import gc
import importlib
import itertools
import os
import pickle
import signal
import subprocess
import sys
from functools import cache
from pathlib import Path

from reconciler.sandbox.process import Process, isolated_environment
from reconciler.sandbox.replica import ReplicaProcess

_PRELOADED = ("reconciler.daemon", "anyio._backends._asyncio", "uvloop")
_turns = itertools.cycle((0, 1))


def _python_variables():
    return {name: value for name, value in os.environ.items() if name.startswith("PYTHON")}


_USUAL_VARIABLES = _python_variables()


@cache
def _parent(turn):
    return subprocess.Popen(
        [sys.executable, "-u", "-m", __name__],
        cwd=Path(__file__).parents[2],
        env=isolated_environment(),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )


class _Child:
    """A fork of one of the parents, with the methods of Popen that Process uses."""

    def __init__(self, *arguments):
        self._parent, self._exit_code = _parent(next(_turns)), None
        self.pid = self._ask("fork", *arguments)

    def poll(self, options=os.WNOHANG):
        if self._exit_code is None:
            self._exit_code = self._ask("wait", self.pid, options)
        return self._exit_code

    def wait(self):
        return self.poll(0)

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def _ask(self, *request):
        pickle.dump(request, self._parent.stdin)
        self._parent.stdin.flush()
        return pickle.load(self._parent.stdout)


class _Forked(Process):
    sabotage = None  # one of sabotage.py

    def __init__(self, name, command, log_file, environment):
        if _python_variables() != _USUAL_VARIABLES:
            super().__init__(name, command, log_file, environment)
            return
        self.name, self.log_file, self.paused = name, log_file, False
        log_file.touch()
        self._child = _Child(log_file, isolated_environment() | environment, type(self).sabotage)


class ForkedReplica(ReplicaProcess, _Forked):
    pass


def _serve():
    """Answer the test process until it is gone. Returns only in a fork, with its arguments."""
    while True:
        if not sys.stdin.buffer.peek():
            os.killpg(0, signal.SIGKILL)  # this process and its forks: it has a session of its own
        verb, *arguments = pickle.load(sys.stdin.buffer)
        if verb == "wait":
            ended, status = os.waitpid(*arguments)
            answer = os.waitstatus_to_exitcode(status) if ended else None
        elif (answer := os.fork()) == 0:
            return arguments
        pickle.dump(answer, sys.stdout.buffer)


def _run(log_file, environment, sabotage):
    with log_file.open("ab") as log, Path(os.devnull).open() as nothing:
        for number, file in enumerate((nothing, log, log)):
            os.dup2(file.fileno(), number)
    os.environ.clear()
    os.environ.update(environment)
    if sabotage:
        sabotage(setattr)
    sys.exit(sys.modules["reconciler.daemon"].main())


if __name__ == "__main__":
    gc.disable()  # imports make little garbage
    for module in _PRELOADED:
        importlib.import_module(module)
    gc.freeze()  # or each fork's first collection would copy every page
    gc.enable()
    _run(*_serve())
