"""A replica forked from a process that has done the imports, which are most of a start's time."""

import multiprocessing
import os
import sys
import threading

from reconciler import daemon
from reconciler.sandbox.process import Process, isolated_environment
from reconciler.sandbox.replica import Replica

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload([__name__, "pytest"])


class _Child(_forks.Process):
    """With the methods of Popen that Process uses."""

    def poll(self):
        return self.exitcode

    def wait(self):
        self.join()

    def send_signal(self, number):
        os.kill(self.pid, number)


class _Forked(Process):
    sabotage = None  # one of sabotage.py

    def __init__(self, name, command, log_file, environment):
        self.name, self.log_file, self.paused = name, log_file, False
        log_file.touch()
        environment = isolated_environment() | environment
        self._child = _Child(target=_run, args=(log_file, environment, type(self).sabotage))
        self._child.start()


class ForkedReplica(Replica, _Forked):
    pass


def _run(log_file, environment, sabotage):
    if sabotage:
        sabotage(setattr)
    os.environ.clear()
    os.environ.update(environment)
    with log_file.open("ab") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
            stream.reconfigure(line_buffering=True)
    threading.Thread(target=_die_with_the_test, daemon=True).start()
    sys.exit(daemon.main())


def _die_with_the_test():
    multiprocessing.parent_process().join()
    os._exit(1)
