"""Queues that are there only for the pods that already run in them."""

from reconciler.model.config.placement import Placed
from reconciler.model.config.tree import lineage
from reconciler.state.cache import Cache


def draining_queues(cache: Cache) -> set[str]:
    """Return the unconfigured queues in which the rules would now place none of their work."""
    apps = cache.apps
    draining = {path for path, queue in apps.tree.queues.items() if queue.spec.dynamic}
    for app in apps if draining else ():
        if (path := app.account.queue.path) in draining:
            pod = next(iter(app.recorded.values()), None)
            placed = pod and apps.placement_of(pod)
            if pod is None or (isinstance(placed, Placed) and placed.path == path):
                draining.difference_update(lineage(path))
    return draining
