import pytest

pytest.register_assert_rewrite("tests.support")


@pytest.fixture(scope="session")
def anyio_backend():
    """Session-wide, so that one event loop serves the control plane and every test."""
    return "asyncio"
