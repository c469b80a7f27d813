import pytest
import structlog

from reconciler.controllers.jobs import history


@pytest.fixture
def logged(monkeypatch):
    log = structlog.testing.CapturingLogger()
    monkeypatch.setattr(history, "log", log)
    return lambda event="job finished": [each.kwargs for each in log.calls if each.args == (event,)]
