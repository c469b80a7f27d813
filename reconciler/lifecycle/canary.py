"""What would make a canary and the YuniKorn beside it touch each other's work."""

from collections.abc import AsyncIterator

from reconciler.kube.api import Api
from reconciler.kube.kinds import NODES
from reconciler.lifecycle.access import each_listed
from reconciler.lifecycle.differences import Difference
from reconciler.lifecycle.inventory import Inventory, config_maps_by_namespace
from reconciler.lifecycle.yunikorn import NAME, YuniKorn
from reconciler.model.config.configmaps import read_config
from reconciler.model.config.service import Service
from reconciler.model.keys import ENABLE_YUNIKORN
from reconciler.policy.webhooks.routing import Routing


async def of_canary(
    api: Api, inventory: Inventory, yunikorn: YuniKorn
) -> AsyncIterator[Difference]:
    settings = inventory.settings
    if (settings.config_prefix, settings.namespace) == (NAME, yunikorn.namespace):
        yield Difference("settings.configPrefix", "it would read YuniKorn's config", blocks=True)
    if settings.route_all_namespaces:
        yield Difference("settings.routeAllNamespaces", "it takes YuniKorn's pods", blocks=True)
    async for each in _of_pool(api, settings.node_selector):
        yield each
    if not yunikorn.has_admission:
        return
    pairs = await config_maps_by_namespace(api, NAME)
    config = read_config(*pairs.get(yunikorn.namespace or "", (None, None))).config
    service = config.service if config else Service()
    for name in sorted({source.namespace for _, source in inventory.naming_us()}):
        if Routing(name, inventory.namespaces.get(name, {}), service, route_all=True).opted_in:
            yield Difference(
                f"Namespace {name}",
                f"YuniKorn's webhook takes its pods, even those that name "
                f"{settings.scheduler_name}. Annotate it with {ENABLE_YUNIKORN}=false",
                blocks=True,
            )


async def _of_pool(api: Api, selector: str) -> AsyncIterator[Difference]:
    if not selector:
        message = "it is empty, so both schedulers would fill the same nodes"
        yield Difference("settings.nodeSelector", message, blocks=True)
        return
    nodes = [each async for each in each_listed(api, NODES.path(), labelSelector=selector)]
    if not nodes:
        yield Difference("settings.nodeSelector", f"no node has {selector}", blocks=True)
    for node in nodes:
        if all(each["effect"] == "PreferNoSchedule" for each in node["spec"].get("taints", ())):
            message = "it has no taint, so YuniKorn would place pods on it too"
            yield Difference(f"Node {node['metadata']['name']}", message, blocks=True)
