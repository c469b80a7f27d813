"""Messages for work that waits because its topology or its model keeps it off the nodes."""

from reconciler.model.meta import format_time
from reconciler.model.wait_reasons import NO_DOMAIN_FITS, UNSCHEDULABLE
from reconciler.scheduler.placement.domains.search import Misfit, fits
from reconciler.scheduler.placement.fit import with_capacity
from reconciler.scheduler.placement.node_rules import allowed
from reconciler.scheduler.verdict import NoCapacity
from reconciler.state.backlog import Ask
from reconciler.state.cache import Cache
from reconciler.state.layout import Tie
from reconciler.state.reports import WaitReason

_GROWING = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")


def awaiting_first(label: str | None) -> WaitReason:
    detail = f"1 other pod goes first, and settles their {label}"
    return WaitReason(
        NO_DOMAIN_FITS, "Waiting for the first pod of its domain", detail, warning=False
    )


def lacking_a_domain(cache: Cache, ask: Ask, verdict: NoCapacity) -> WaitReason:
    assert verdict.misfit is not None
    if verdict.shortages:
        wait = verdict.shortages[0].wait
        return wait._replace(detail=f"{wait.detail}, and no model for which it has quota has room")
    headline, detail = _words(cache, verdict.misfit)
    if until := verdict.misfit.colocation.until:
        detail += f". It holds out until {format_time(until)}"
    helps = not verdict.fits_scattered and _new_nodes_may_help(cache, ask, verdict.misfit)
    return WaitReason(UNSCHEDULABLE if helps else NO_DOMAIN_FITS, headline, detail)


def _words(cache: Cache, misfit: Misfit) -> tuple[str, str]:
    colocation, domain, capacity_for, wanted, _, in_segments = misfit
    label, members = colocation.label, f"room for {capacity_for} of {wanted} members"
    if colocation.tie is Tie.MODEL:
        which = "the best, " if colocation.domain is None else ""
        return (
            "No single model has room for the group",
            f"{which}{domain or 'the nodes with no model'}, has {members}. To mix models, name "
            f"them in a node affinity for {label}",
        )
    if not cache.nodes.any_has(label):
        return f"No node has the label {label}", f"0 of {cache.nodes.count} nodes are in a domain"
    if colocation.domain is not None:
        return (
            f"The gang's own {label} has no room",
            f"its other members are in {colocation.domain}, which has {members} that wait",
        )
    if in_segments:
        return (
            f"Too few segments have room in one {label}",
            f"{capacity_for} of {wanted} segments of {len(colocation.slots)} members have",
        )
    best = (
        f"the best, {domain}, has room for {capacity_for}"
        if capacity_for
        else "each has room for 0"
    )
    what = "its segment" if colocation.tie is Tie.SEGMENT else "the gang"
    return f"No {label} has room for {what}", f"it needs room for {wanted} members; {best}"


def _new_nodes_may_help(cache: Cache, ask: Ask, misfit: Misfit) -> bool:
    """Return whether buying nodes could make the colocation fit.

    It cannot if they would have to join one given domain, or make one larger than any there is.
    """
    nodes, colocation = cache.nodes, misfit.colocation
    if colocation.domain is not None:
        return False
    if colocation.label in _GROWING or not any(
        with_capacity(nodes, nodes.allocatable, each.requests, allowed(nodes, each)).any()
        for each in ask.shapes
    ):
        return True
    with cache.devices.foreseen():
        return fits(cache, nodes.allocatable, ask)
