"""What `preflight` and `cleanup` have to do with dynamic resource allocation."""

from collections.abc import Callable, Iterable, Mapping

from reconciler.controllers.devices.writes import unreserve
from reconciler.kube.api import Api
from reconciler.kube.errors import Refused
from reconciler.kube.kinds import CLAIM_TEMPLATES, DEVICE_CLASSES, PODS, RESOURCE_CLAIMS, Kind
from reconciler.lifecycle.access import Failed, each_listed
from reconciler.lifecycle.differences import Difference
from reconciler.model.devices.claims import DeviceDemand, ResourceClaim, parse_claim, parse_template
from reconciler.model.devices.inventory import DeviceClass, parse_class
from reconciler.model.json import Json
from reconciler.model.limits import excess_of
from reconciler.model.pod import Pod
from reconciler.model.stand_ins import stand_ins
from reconciler.model.storage import ClaimKey
from reconciler.settings import Settings
from reconciler.state.devices.catalog import NOT_SERVED


async def of_devices(api: Api, workloads: Mapping[str, Pod]) -> list[Difference]:
    """Return a difference for each workload whose claims we could never allocate."""
    if not workloads:
        return []
    if (listed := await _listed(api, DEVICE_CLASSES)) is None:
        return [Difference(each, f"it has claims, and {NOT_SERVED}", True) for each in workloads]
    classes = {each.name: each for each in map(parse_class, listed)}
    claims = await _demands(api, RESOURCE_CLAIMS, lambda obj: parse_claim(obj).demand)
    templates = await _demands(api, CLAIM_TEMPLATES, parse_template)
    found = []
    for subject, pod in workloads.items():
        for entry in pod.devices.claims if pod.devices else ():
            key = ClaimKey(pod.namespace, entry.template or entry.claim or "")
            demand = (templates if entry.template else claims).get(key)
            if demand and (fault := next(iter(_faults(demand, classes)), None)):
                message = f"it will not be scheduled, because in its claim {entry.entry}, {fault}"
                found.append(Difference(subject, message, blocks=True))
    return found


async def return_devices(
    api: Api, settings: Settings, *, dry_run: bool, say: Callable[[str], None]
) -> None:
    """Release the claims of our pending pods.

    Kubernetes would leave them allocated for as long as the pods are pending.
    """
    # A scheduler that may not list claims has allocated none.
    listed = await _listed(api, RESOURCE_CLAIMS, absent=(403, 404))
    claims = [each for each in map(_claim, listed or ()) if each.consumers]
    pending = {
        pod["metadata"]["uid"]
        for name in (settings.scheduler_names if claims else ())
        async for pod in each_listed(
            api, PODS.path(), fieldSelector=f"spec.schedulerName={name},spec.nodeName="
        )
    }
    for claim in claims:
        staying = [each for each in claim.consumers if each[0] not in pending]
        if len(staying) == len(claim.consumers):
            continue
        name, request = "/".join(claim.key), unreserve(claim, staying).request
        try:
            if not dry_run:
                await api.send(request.verb, request.path, request.body)
        except Refused as refusal:
            if refusal.code != 404:
                raise Failed(f"Cannot release ResourceClaim {name}: {refusal}") from refusal
        say(f"{'would release' if dry_run else 'released'} ResourceClaim {name}")


async def _demands(
    api: Api, kind: Kind, parse: Callable[[Json], DeviceDemand]
) -> dict[ClaimKey, DeviceDemand]:
    demands = {}
    for obj in await _listed(api, kind) or ():
        key, excess = (
            ClaimKey(obj["metadata"]["namespace"], obj["metadata"]["name"]),
            excess_of(kind.name, obj),
        )
        demands[key] = DeviceDemand((), (), excess) if excess else parse(obj)
    return demands


def _claim(obj: Json) -> ResourceClaim:
    """Parse a claim. If it is too large, read only its devices, as the scheduler does."""
    excess = excess_of(RESOURCE_CLAIMS.name, obj)
    return parse_claim(next(stand_ins(RESOURCE_CLAIMS.name, obj, excess, ())) if excess else obj)


def _faults(demand: DeviceDemand, classes: Mapping[str, DeviceClass]) -> Iterable[str]:
    if demand.unsupported:
        yield f"this scheduler cannot honour {demand.unsupported}"
    for option in demand.options:
        of_class = classes.get(option.class_name)
        selectors = (*(of_class.selectors if of_class else ()), *option.selectors)
        yield from (f"the selector {each.fault}" for each in selectors if each.fault)


async def _listed(api: Api, kind: Kind, absent: tuple[int, ...] = (404,)) -> list[Json] | None:
    """Return the kind's objects, or None if the cluster does not serve it."""
    try:
        return [each async for each in each_listed(api, kind.path())]
    except Refused as refusal:
        if refusal.code not in absent:
            raise
        return None
