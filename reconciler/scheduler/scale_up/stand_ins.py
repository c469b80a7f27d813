"""What a placeholder has to say in place of a member's volumes and device claims.

It is in another namespace than the member, so it cannot name them.
"""

from itertools import product

from reconciler.model.devices.claims import DeviceDemand
from reconciler.model.pod import Occupant, Pod
from reconciler.model.selectors import Requirement
from reconciler.model.storage import EVERYWHERE, ZONE_LABELS, ClaimKey, NodeAffinity
from reconciler.state.cache import Cache
from reconciler.state.storage import Storage

HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"

# A driver labels a node only after its boot, so autoscalers and gangs go by the standard label.
_STANDARD = {key: standard for key, standard in ZONE_LABELS.items() if standard} | {
    "topology.ebs.csi.aws.com/zone": ZONE,
    "topology.gke.io/zone": ZONE,
    "topology.disk.csi.azure.com/zone": ZONE,
    "topology.cinder.csi.openstack.org/zone": ZONE,
}
_MOST_TERMS = 64


def volume_affinity_of(cache: Cache, occupant: Occupant) -> NodeAffinity | None:
    """Return the nodes that its volumes allow, or None if no placeholder can stand in for it."""
    if (needs := occupant.shape.devices) and (
        needs.named or any(option.admin for each in needs.own for option in each.options)
    ):
        return None  # a shared claim cannot be copied, and admin access is granted by namespace
    volume_affinity = EVERYWHERE
    if isinstance(occupant, Pod) and occupant.claims:
        keys = (ClaimKey(occupant.namespace, each.name) for each in occupant.claims)
        for allowed in dict.fromkeys(_affinity_of_claim(cache.storage, key) for key in keys):
            if allowed is None or len(volume_affinity) * len(allowed) > _MOST_TERMS:
                return None
            volume_affinity = tuple(one + other for one, other in product(volume_affinity, allowed))
    return volume_affinity


def own_claims(occupant: Occupant) -> tuple[DeviceDemand, ...]:
    """Return the device claims that each such pod gets from a template."""
    return occupant.shape.devices.own if occupant.shape.devices else ()


def _affinity_of_claim(storage: Storage, key: ClaimKey) -> NodeAffinity | None:
    """Return the nodes that the claim's volume allows, or None if no new node could have it.

    That is so for a volume on one host, or one made by hand.
    """
    if (claim := storage.claims.get(key)) is None:
        return EVERYWHERE
    if (volume := storage.volume_for(claim)) is not None:
        terms = tuple(term + volume.zones for term in volume.node_affinity)
    elif (storage_class := storage.classes.get(claim.class_name)) and storage_class.driver:
        terms = storage_class.node_affinity
    else:
        return None
    if any(each.key in (HOSTNAME, "") for term in terms for each in term):
        return None
    return tuple(tuple(map(_standard, term)) for term in terms)


def _standard(rule: Requirement) -> Requirement:
    """Azure gives a disk that is in no zone an empty value, which the standard label never has."""
    return rule if "" in rule.values else rule._replace(key=_STANDARD.get(rule.key, rule.key))
