"""A leader on virtual time, with one node and one running pod, to ask what it serves."""

from functools import cache

from structlog.testing import capture_logs

from reconciler.settings import Settings
from reconciler.simulation.nodes import equal_nodes
from reconciler.simulation.running import Simulator
from reconciler.state.journal import Journal
from reconciler.web.site import Site

_POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "sample", "namespace": "default"},
    "spec": {"schedulerName": "yunikorn", "containers": [{"name": "main"}]},
}


@cache
def sample_site() -> Site:
    settings = Settings.model_construct(namespace="default")  # whatever the environment says
    simulator = Simulator(settings)
    with capture_logs():
        simulator.start()
    simulator.lead()
    replica = simulator.engine.replica
    site = Site(replica, Journal(replica, lambda: simulator.now), settings)
    for each in (*equal_nodes(1, {"cpu": "1"}), _POD):
        simulator.store.create(each)
    simulator.settle()
    return site
