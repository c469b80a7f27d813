import signal

import pytest

pytest.register_assert_rewrite("tests.support")


@pytest.fixture(scope="session")
def anyio_backend():
    """Session-wide, so that one event loop serves the control plane and every test."""
    return "asyncio"


def pytest_configure():
    """A shell's background job ignores Ctrl-C, and so would the commands that tests stop by it."""
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    group = parser.getgroup("faults")
    group.addoption("--fault-seed", type=int, default=0, help="chooses the faults that are tried")
    group.addoption("--every-crash-point", action="store_true", help="instead of a sample")
    group.addoption("--seeds", type=int, default=60, help="random clusters to show progress in")
    group.addoption("--device-cases", type=int, default=20, help="to compare with kube-scheduler")
    group.addoption("--odd-rounds", type=int, default=1, help="odd objects of each watched kind")
    group.addoption("--team-seeds", type=int, default=0, help="full GPU clusters to play")
