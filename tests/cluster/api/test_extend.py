"""`extend`, as a job's owner and as an operator."""

from reconciler.model.meta import parse_time
from reconciler.sandbox.objects import annotations_of
from tests.cluster.api.test_steering import tenants_kubeconfig
from tests.support.commands import reconciler
from tests.support.manifests import job
from tests.support.operators import GANG
from tests.support.queues import configs, queue, queues_yaml

ENDS_AT, EXTEND = "gang-reconciler/ends-at", "gang-reconciler/extend"


async def test_an_owner_extends_up_to_the_maximum_and_an_operator_past_it(cluster):
    limited = queue("default", properties={"time-limit.max": "3h"})
    await cluster.create(configs(cluster, queues_yaml(limited)))
    await cluster.add_nodes(1)
    leader = await cluster.start_scheduler()
    owner, operator = await tenants_kubeconfig(cluster), cluster.plane.kubeconfig
    await cluster.create(job("train", 2, annotations=GANG | {"gang-reconciler/time-limit": "1h"}))

    def marks(key):
        return [annotations_of(each).get(key) for each in cluster.running()]

    def extend(who, *arguments):
        where = "-n", cluster.namespace, "--url", leader.url
        return reconciler("extend", "train", *arguments, *where, kubeconfig=who)

    async def until_extended_by(hours):
        def moved():
            return [round((parse_time(each) - first_end) / 3600) for each in marks(ENDS_AT)]

        await cluster.until(lambda: moved() == [hours] * 2)

    await cluster.until(lambda: len(list(filter(None, marks(ENDS_AT)))) == 2)
    first_end = parse_time(marks(ENDS_AT)[0])

    granted = await extend(owner, "--by", "2h")
    assert granted.out.startswith("job/train extended by 2h, until "), granted
    await until_extended_by(2)
    assert abs(parse_time(granted.out.split()[5]) - parse_time(marks(ENDS_AT)[0])) <= 2

    refused = await extend(owner, "--by", "1h", "--force")
    assert (refused.code, "patch ConfigMaps in namespace" in refused.err) == (1, True), refused

    forced = await extend(operator, "--by", "1d", "--force")
    assert forced.out.startswith("job/train extended by 1d, until "), forced
    await until_extended_by(26)
    assert set(marks(EXTEND)) == {"2h", None}
