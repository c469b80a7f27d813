"""Reading a cluster, to say what a change of scheduler would do to it. It writes nothing."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from reconciler.kube.api import Api
from reconciler.kube.kinds import DISRUPTION_BUDGETS
from reconciler.lifecycle import placements
from reconciler.lifecycle.access import Failed, each_listed
from reconciler.lifecycle.canary import of_canary
from reconciler.lifecycle.devices import of_devices
from reconciler.lifecycle.differences import (
    Difference,
    WorkloadDifferences,
    of_config,
    of_namespace,
)
from reconciler.lifecycle.inventory import Inventory, config_maps_by_namespace, take_inventory
from reconciler.lifecycle.placements import QueueChange
from reconciler.lifecycle.portable_config import of_config_for_yunikorn
from reconciler.lifecycle.tenancy import Tenancy
from reconciler.lifecycle.way_back import survey_way_back
from reconciler.lifecycle.yunikorn import DEPLOYMENTS, NAME, YuniKorn, find_yunikorn, read_charges
from reconciler.model.budget import Budget, parse_budget
from reconciler.model.json import Json
from reconciler.settings import Settings

_SCHEDULER_IMAGES = {  # and the name that each serves by default
    "/vc-scheduler": "volcano",
    "/koord-scheduler": "koord-scheduler",
    "kai-scheduler/scheduler": "kai-scheduler",
    "scheduler-plugins/kube-scheduler": "scheduler-plugins",
}


@dataclass(frozen=True, slots=True)
class InstallPlan:
    """How the release will be installed, beside its settings."""

    beside_yunikorn: bool = False  # the chart's webhooks.besideYuniKorn
    follows_yunikorn: bool = False  # and its migration.followYuniKorn
    yunikorn_url: str | None = None


Show = Callable[
    [list[QueueChange]], None
]  # is given each application's queue and user, where known
_PLAIN = InstallPlan()


async def survey(
    api: Api, settings: Settings, plan: InstallPlan = _PLAIN, show: Show = lambda moves: None
) -> list[Difference]:
    """Judge a switch to this scheduler or, if it has another name than YuniKorn, a canary."""
    yunikorn = await find_yunikorn(api)
    replaces_it = NAME in settings.scheduler_names
    is_canary = yunikorn.is_installed and not replaces_it
    lacks_admission = replaces_it and yunikorn.is_installed and not yunikorn.has_admission
    if lacks_admission and plan.follows_yunikorn:
        settings = settings.model_copy(update={"route_all_namespaces": False})

    pairs = await config_maps_by_namespace(api, settings.config_prefix)
    elsewhere = next(iter(pairs.values()), None) if replaces_it else None
    config_maps = pairs.get(settings.namespace) or elsewhere or (None, None)
    inventory = await take_inventory(api, settings, config_maps)
    if is_canary:
        ours = [w for w in inventory.workloads if w.template.scheduler in settings.scheduler_names]
        inventory = replace(inventory, workloads=ours, unread={})
        found = [each async for each in of_canary(api, inventory, yunikorn)]
    else:
        found = [*_still_running(yunikorn, plan)]
    found += _without_admission(inventory) if lacks_admission else ()
    found += await _of_any_cluster(api, inventory, yunikorn)

    if replaces_it and (plan.yunikorn_url or any(not p.is_admission for p in yunikorn.active)):
        try:
            charges = await read_charges(api, yunikorn, plan.yunikorn_url)
        except Failed as failure:
            if plan.yunikorn_url:
                raise Failed(f"Cannot read YuniKorn at {plan.yunikorn_url}: {failure}") from failure
            message = f"it was not read, so queues and users were not compared: {failure}"
            found.append(Difference("YuniKorn's REST API", f"{message}. See --yunikorn-url"))
            charges = {}
        show(moves := placements.moves_from(charges, inventory))
        found += placements.of_moves(moves)
    return found


async def survey_back(api: Api, settings: Settings, show: Show) -> list[Difference]:
    """Judge a switch from this scheduler to YuniKorn."""
    pairs = await config_maps_by_namespace(api, NAME)
    inventory = await take_inventory(api, settings, pairs.get(settings.namespace, (None, None)))
    report = inventory.report
    found = [Difference("config", str(error), blocks=True) for error in report.errors]
    found += of_config_for_yunikorn(report.config) if report.config else ()
    if pairs and settings.namespace not in pairs:
        message = f"it is in namespace {min(pairs)}, not {settings.namespace} (see --namespace)"
        found.append(Difference("config", message, blocks=True))
    moves, of_work = survey_way_back(inventory)
    show(moves)
    return [*found, *of_work, *placements.of_moves(moves)]


async def _of_any_cluster(api: Api, inventory: Inventory, yunikorn: YuniKorn) -> list[Difference]:
    settings = inventory.settings
    found = [*of_config(inventory.config_maps, inventory.report, settings.namespace)]
    for name, annotations in inventory.namespaces.items():
        found += of_namespace(name, annotations)
    for subject, cause in inventory.unread.items():
        found.append(Difference(subject, f"it was not checked, because it has {cause}"))
    for each in inventory.workloads:
        found += rivals(each.obj, settings) if each.kind is DEPLOYMENTS else ()
    workloads = WorkloadDifferences(inventory, yunikorn_routes=yunikorn.has_admission)
    return [
        *found,
        *await of_devices(api, workloads.with_device_claims),
        *workloads.differences(),
        *Tenancy(inventory, await _budgets(api)).differences(),
        *placements.of_unplaced(inventory),
        *sorted(set(placements.of_username_labels(inventory))),
    ]


def _still_running(yunikorn: YuniKorn, plan: InstallPlan) -> Iterator[Difference]:
    clashes = not plan.beside_yunikorn
    for each in yunikorn.active:
        if each.is_admission:
            when = "" if clashes else " once the new release is ready"
            message = f"YuniKorn's admission controller is active. Stop it{when}"
            yield Difference(str(each), message, blocks=clashes)
        else:
            message = "YuniKorn's scheduler is active, and both of us would bind the same pods"
            yield Difference(str(each), f"{message}. Stop it", blocks=True)
    for kind, name in yunikorn.webhooks:
        message = "YuniKorn registered it. Delete it once its admission controller has stopped"
        yield Difference(f"{kind.name} {name}", message, blocks=clashes)


def _without_admission(inventory: Inventory) -> Iterator[Difference]:
    subject = "YuniKorn has no admission controller"
    if inventory.settings.route_all_namespaces:
        message = "routeAllNamespaces would take pods that it never took. Turn that off"
        yield Difference(subject, message, blocks=True)
    if not inventory.service.bypass_auth:
        names_users = any(pod.ours.user_info for pod, _ in inventory.naming_us())
        message = (
            "here a new pod belongs to its creator, and is refused if it names another user. To "
            "leave users as they are, set admissionController.accessControl.bypassAuth"
        )
        yield Difference(subject, message, blocks=names_users)


async def _budgets(api: Api) -> dict[str, list[Budget]]:
    """Return the disruption budgets, by namespace."""
    found: dict[str, list[Budget]] = {}
    async for each in each_listed(api, DISRUPTION_BUDGETS.path()):
        found.setdefault(each["metadata"]["namespace"], []).append(parse_budget(each))
    return found


def rivals(deployment: Json, settings: Settings) -> list[Difference]:
    """Return a difference for each of our scheduler names that the Deployment serves too.

    A scheduler's names are in its own config, so this goes by its image and its flags.
    """
    meta, spec, served = deployment["metadata"], deployment["spec"], set[str]()
    for container in spec["template"]["spec"]["containers"] if spec["replicas"] else ():
        words = " ".join([*container.get("command", ()), *container.get("args", ())])
        usual = [name for part, name in _SCHEDULER_IMAGES.items() if part in container["image"]]
        if usual:
            served.update(
                re.findall(r"--scheduler-name[= ]([-.\w]+)", words) or [*usual, meta["name"]]
            )
    return [
        Difference(
            f"Deployment {meta['namespace']}/{meta['name']}",
            f"it is a scheduler that serves the name {name}, and both of us would bind the same "
            "pods. Stop it",
            blocks=True,
        )
        for name in sorted(served & settings.scheduler_names)
    ]
