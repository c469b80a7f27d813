"""The room that is kept for pods which other schedulers are about to bind."""

import numpy as np

from reconciler.scheduler.guarantees import is_under_guarantee
from reconciler.state.backlog import Ask
from reconciler.state.cache import Cache
from reconciler.state.nodes import Amounts


def nominated_room(cache: Cache, ask: Ask) -> Amounts:
    """Return what is kept from the ask, laid out like the node table.

    An ask passes pods of lower priority. Within its queue's guarantee it also passes all pods of
    namespaces that the operator does not trust.
    """
    nodes, kept = cache.nodes, np.zeros_like(cache.nodes.free)
    lineage = ask.app.account.queue.lineage()
    is_owed = any(is_under_guarantee(queue, ask.requests) for queue in lineage)
    for pod in cache.nominated.values():
        if pod.priority < ask.priority or (is_owed and not cache.tuning.trusts(pod.namespace)):
            continue
        if pod.nominated and nodes.get(pod.nominated):
            for name in pod.shape.requests.keys() & nodes.rows.keys():
                kept[nodes.rows[name], nodes.columns[pod.nominated]] += pod.shape.requests[name]
    return kept
