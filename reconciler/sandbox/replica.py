"""A scheduler replica in a process of its own, so that it can really be killed."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from reconciler.model.json import Json
from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.process import LOOPBACK, Process, free_port


class ReplicaProcess(Process):
    """Runs `reconciler run`. A setting such as lease_seconds=3 becomes its RECONCILER_ variable."""

    def __init__(
        self,
        name: str,
        kubeconfig: Path,
        directory: Path,
        environment: Mapping[str, str] | None = None,
        /,
        **settings: object,
    ) -> None:
        defaults = {"bind_address": LOOPBACK, "http_port": free_port(), "webhook_port": free_port()}
        self.settings = defaults | settings
        self.url = f"http://{LOOPBACK}:{self.settings['http_port']}"
        super().__init__(
            name,
            [sys.executable, "-m", "reconciler", "run"],
            directory / f"{name}.log",
            {f"RECONCILER_{key.upper()}": str(value) for key, value in self.settings.items()}
            | {"KUBECONFIG": str(kubeconfig), "PYTHONUNBUFFERED": "1", **(environment or {})},
        )

    async def is_ready(self) -> bool:
        return await self._get("/readyz") is not None

    async def is_leader(self) -> bool:
        return _total(await self._get("/metrics") or "", "reconciler_leader", {}) == 1

    async def until_ready(self, timeout: float = 60) -> None:
        await self.until(self.is_ready, "ready", timeout)

    async def until_leader(self, timeout: float = 60) -> None:
        await self.until(self.is_leader, "the leader", timeout)

    async def metric(self, name: str, /, **labels: str) -> float | None:
        """Return the sum of the samples with this name and these labels, or None."""
        page = await self._get("/metrics")
        if page is None:
            raise SandboxError(f"{self.name} does not serve {self.url}/metrics")
        return _total(page, name, labels)

    async def ask(self, path: str) -> Json:
        if (text := await self._get(path)) is None:
            raise SandboxError(f"{self.name} does not serve {self.url}{path}")
        reply: Json = json.loads(text)
        return reply

    async def _get(self, path: str) -> str | None:
        try:
            async with aiohttp.request(
                "GET", self.url + path, timeout=aiohttp.ClientTimeout(total=5)
            ) as response:
                return await response.text() if response.ok else None
        except (aiohttp.ClientError, TimeoutError):
            return None


def _total(page: str, name: str, labels: dict[str, str]) -> float | None:
    values = [
        sample.value
        for family in text_string_to_metric_families(page)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    ]
    return sum(values) if values else None
