import pytest

from reconciler.sandbox.binaries import DEFAULT_VERSION, VERSION_VARIABLE, wanted_packages
from reconciler.sandbox.errors import SandboxError


@pytest.mark.parametrize(
    ("given", "pin"), [("", f"=={DEFAULT_VERSION}"), ("1.33", "=1.33"), (" v1.33.4\n", "==1.33.4")]
)
def test_the_sandbox_takes_a_version_as_people_write_it(monkeypatch, given, pin):
    monkeypatch.setenv(VERSION_VARIABLE, given)
    assert {f"kubernetes-server{pin}", f"kubernetes-client{pin}"} <= set(wanted_packages())


def test_what_is_no_version_is_refused_by_the_variables_name(monkeypatch):
    monkeypatch.setenv(VERSION_VARIABLE, "latest")
    with pytest.raises(SandboxError, match=f"{VERSION_VARIABLE} is 'latest'"):
        wanted_packages()
