"""How much of each model the cluster has."""

from reconciler.model.resources import Resources
from reconciler.scheduler.flavors import by_model, nodes_of
from reconciler.state.cache import Cache


def size_by_model(cache: Cache) -> Resources:
    """Return the cluster's accelerators under names such as `nvidia.com/gpu@H100`."""
    nodes = cache.nodes
    models = filter(None, nodes.label(cache.tuning.model_label).values)
    sizes = ((each, nodes.totals(nodes.allocatable * nodes_of(cache, each))) for each in models)
    return nodes.memo("size by model", lambda: by_model(cache, sizes))
