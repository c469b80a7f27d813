"""kubernetes-asyncio is imported without its generated code, and stays whole for others."""

import subprocess
import sys

import pytest

OURS = "import reconciler.kube.connection"
THEIRS = (
    "from kubernetes_asyncio.client import CoreV1Api, V1Pod, models; assert models.V1Pod is V1Pod"
)


def modules_after(code):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


def test_no_generated_model_or_api_is_loaded():
    loaded = modules_after(OURS)
    assert "kubernetes_asyncio.client.api_client" in loaded
    generated = ("kubernetes_asyncio.client.models.", "kubernetes_asyncio.client.api.", "urllib3.")
    assert not [name for name in loaded if name.startswith((*generated, "dateutil.tz."))]


@pytest.mark.parametrize(
    "code", [f"{OURS}; {THEIRS}", f"{THEIRS}; {OURS}"], ids=["after", "before"]
)
def test_a_program_that_uses_both_gets_the_whole_library(code):
    whole = "from kubernetes_asyncio import watch; import urllib3; urllib3.util.make_headers()"
    whole += "; import dateutil.parser; assert dateutil.parser.parse('2026-01-01T00:00Z').tzinfo"
    assert "kubernetes_asyncio.client.models.v1_pod" in modules_after(f"{code}; {whole}")
