"""The kinds that are watched together, for one feature."""

from reconciler.kube import kinds

# Watched only beside one.
AUTOSCALER_KINDS = (kinds.CORE_EVENTS, kinds.POD_TEMPLATES, kinds.PROVISIONING_REQUESTS)

# Classes come first, since a change to one has every slice looked at again.
DEVICE_KINDS = (
    kinds.DEVICE_CLASSES,
    kinds.DEVICE_TAINT_RULES,
    kinds.CLAIM_TEMPLATES,
    kinds.RESOURCE_SLICES,
    kinds.RESOURCE_CLAIMS,
)
STORAGE_KINDS = (
    kinds.CLAIMS,
    kinds.VOLUMES,
    kinds.STORAGE_CLASSES,
    kinds.CSI_NODES,
    kinds.CSI_DRIVERS,
    kinds.CSI_CAPACITIES,
    kinds.VOLUME_ATTACHMENTS,
)
