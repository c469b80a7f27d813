import pytest

from tests.support.recording import VirtualRecorder


@pytest.fixture
def recorder(world, tmp_path):
    beside = VirtualRecorder(world, tmp_path / "week.jsonl")
    yield beside
    beside.kill()
