import pytest

from reconciler.sandbox.control_plane import control_plane


@pytest.fixture(scope="session")
async def plane(tmp_path_factory):
    """A real control plane, one for each pytest-xdist worker."""
    async with control_plane(tmp_path_factory.mktemp("plane")) as running:
        yield running
