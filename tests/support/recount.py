"""The cache's running sums, counted again from nothing."""

from collections import Counter, defaultdict


def assert_ledger_adds_up(cache):
    on_node, by_app = defaultdict(Counter), defaultdict(Counter)
    for entry in cache.ledger.entries.values():
        on_node[entry.node].update(entry.requests)
        by_app[entry.app].update(cache.ledger.charge_of(entry))

    nodes = cache.nodes
    assert on_node.keys() - {None} <= nodes.columns.keys()
    for name, column in nodes.columns.items():
        offered = {each: amount for each, amount in on_node[name].items() if each in nodes.rows}
        assert nodes.amounts(nodes.allocatable - nodes.free, column) == offered, name

    used, running = defaultdict(Counter), Counter()
    assert by_app.keys() - {None} <= set(cache.apps)
    for app in cache.apps:
        assert app.usage == by_app[app], app.name
        assert cache.apps.tree.queues[app.account.queue.path] is app.account.queue
        for quota in app.account.quotas:
            used[quota].update(by_app[app])
            running[quota] += bool(by_app[app])
    for queue in cache.apps.tree.queues.values():
        for quota in (queue.quota, *queue.limit_quotas.values()):
            assert (quota.used, quota.applications) == (used[quota], running[quota]), quota.name

    for pod in cache.pods.values():
        if pod.node and not pod.terminal:
            assert (pod.uid in cache.ledger.entries) != (pod.uid in cache.carried), pod.name
