import pytest

from tests.support import operator_crds


@pytest.fixture
async def install(plane):
    async with operator_crds.installer(plane) as install:
        yield install


@pytest.fixture
def start_patched(cluster, tmp_path, monkeypatch):
    """Gives a function that starts a scheduler whose process runs some code first."""

    async def start(code, **settings):
        (tmp_path / "sitecustomize.py").write_text(code)
        with monkeypatch.context() as patch:
            patch.setenv("PYTHONPATH", str(tmp_path))
            return await cluster.start_scheduler(**settings)

    return start
