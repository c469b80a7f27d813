"""Finding the cluster's autoscaler, and then watching what it says."""

import anyio
import structlog
from anyio.abc import TaskGroup

from reconciler.engine.engine import Engine
from reconciler.kube import kinds
from reconciler.kube.access import Permission, missing_permissions
from reconciler.kube.api import Api
from reconciler.kube.errors import ApiError, Refused
from reconciler.kube.kinds import Kind
from reconciler.kube.watch import Reflector
from reconciler.loops.running import named
from reconciler.loops.watches import EngineSink
from reconciler.model import keys
from reconciler.model.scale_up import CLUSTER_AUTOSCALER, KARPENTER
from reconciler.permissions import VERDICT_NEEDS, provisioning_needs

log = structlog.get_logger()

_PAUSE_SECONDS, _RETRY_SECONDS, _FIRST_LOOK_SECONDS = 60.0, 2.0, 5.0


class AutoscalerSearch:
    """Looks for an autoscaler. One that is found stays so, so its restart changes no reason."""

    def __init__(self, engine: Engine, api: Api) -> None:
        self._engine, self._api, self._autoscaler = engine, api, engine.cache.autoscaler
        self._looked = anyio.Event()
        self._may_see_status = True
        self._watched: set[Kind] = set()
        self._warned: set[str] = set()

    async def first_look(self) -> None:
        """Wait for the first look, or a new leader would have all waiting pods ask for nodes."""
        with anyio.move_on_after(_FIRST_LOOK_SECONDS):
            await self._looked.wait()

    async def run(self) -> None:
        if self._engine.cache.tuning.autoscaler == "none":
            self._looked.set()
            await anyio.sleep_forever()
        async with anyio.create_task_group() as tasks:
            while True:
                try:
                    await self._look(tasks)
                    self._looked.set()
                except ApiError as error:
                    log.warning("cannot look for an autoscaler", error=str(error))
                await anyio.sleep(_PAUSE_SECONDS if self._looked.is_set() else _RETRY_SECONDS)

    async def _look(self, tasks: TaskGroup) -> None:
        autoscaler, requests = self._autoscaler, kinds.PROVISIONING_REQUESTS
        groups = (await self._api.get("/apis"))["groups"]
        served = {each["groupVersion"] for group in groups for each in group["versions"]}
        name = autoscaler.name or await self._find(served)
        if name is None:
            return
        if not autoscaler.name:
            log.info("found an autoscaler", name=name)
        autoscaler.note_found(name, takes_requests=autoscaler.takes_requests)
        if kinds.CORE_EVENTS not in self._watched and await self._may(VERDICT_NEEDS):
            self._watch(tasks, kinds.CORE_EVENTS, field_selector=f"source={name}")
        if name == KARPENTER or requests in self._watched or requests.api_version not in served:
            return
        listed = (await self._api.get(f"/apis/{requests.api_version}"))["resources"]
        is_served = any(each["name"] == requests.plural for each in listed)
        if is_served and await self._may(provisioning_needs(autoscaler.namespace)):
            ours = {"namespace": autoscaler.namespace, "label_selector": keys.SCALE_UP}
            for reflector in [
                self._watch(tasks, k, **ours) for k in (kinds.POD_TEMPLATES, requests)
            ]:
                await reflector.synced.wait()
            autoscaler.note_found(name, takes_requests=True)

    async def _find(self, served: set[str]) -> str | None:
        if any(each.startswith("karpenter.sh/") for each in served):
            return KARPENTER
        if not self._may_see_status:
            return None
        try:
            named_so = {"fieldSelector": "metadata.name=cluster-autoscaler-status"}
            found = await self._api.get(kinds.CONFIG_MAPS.path("kube-system"), named_so)
        except Refused as refusal:
            if refusal.code != 403:
                raise
            self._may_see_status = False
            log.warning("cannot tell whether cluster-autoscaler runs; set RECONCILER_AUTOSCALER")
            return None
        return CLUSTER_AUTOSCALER if found["items"] else None

    async def _may(self, needs: list[Permission]) -> bool:
        missing = ", ".join(map(str, await missing_permissions(self._api, needs)))
        if missing and missing not in self._warned:
            self._warned.add(missing)
            log.warning("permissions are missing for the autoscaler", missing=missing)
        return not missing

    def _watch(
        self,
        tasks: TaskGroup,
        kind: Kind,
        namespace: str | None = None,
        label_selector: str | None = None,
        field_selector: str | None = None,
    ) -> Reflector:
        reflector = Reflector(
            self._api,
            kind,
            EngineSink(self._engine, kind),
            namespace=namespace,
            label_selector=label_selector,
            field_selector=field_selector,
        )
        self._watched.add(kind)
        tasks.start_soon(named, f"{kind.plural} watch", reflector.run)
        return reflector
