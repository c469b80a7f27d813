"""What a queue config says of models."""

from reconciler.model.config.tree import Partition
from reconciler.model.resources import split_model


def named_by_model(partition: Partition) -> frozenset[str]:
    """Return the resources of which some limit or guarantee names a model."""
    names: set[str] = set()
    for spec in partition.queues.values():
        limits = (*spec.user_limits.values(), *spec.group_limits.values())
        names.update(spec.max, spec.guaranteed, *(each.resources for each in limits))
        if spec.template:
            names.update(spec.template.max, spec.template.guaranteed)
    return frozenset(resource for resource, model in map(split_model, names) if model)
