"""The random traffic of test_progress.py, between queues and users that go by past usage."""

import pytest
import yaml

from reconciler.sandbox.objects import name_of
from reconciler.scheduler import promises
from reconciler.scheduler.queue import UnschedulableClasses
from reconciler.state.backlog import Promise
from tests.support.queues import submitted_by
from tests.support.traffic import Traffic


class SharedTraffic(Traffic):
    def __init__(self, seed):
        super().__init__(seed)
        self.world.settle()
        config = yaml.safe_load(self.world.cache.config.data["queues.yaml"])
        (root,) = config["partitions"][0]["queues"]
        for each in (root, *root["queues"]):
            if self.chance.random() < 0.7:
                each.setdefault("properties", {})["fairshare.half-life"] = "2m"
        self.world.configure(yaml.safe_dump(config))

    def _stream(self):
        """Each pod is one of three users'."""
        add = self.world.add

        def add_as_someone(pod):
            pod["metadata"]["annotations"] |= submitted_by(self.chance.choice(("u", "v", "w")))
            add(pod)

        self.world.add = add_as_someone
        super()._stream()
        self.world.add = add


@pytest.mark.parametrize("seed", [0, 46, 52])  # 46 has a lone driver, and 52 a failover
def test_all_work_starts_promises_are_kept_and_no_room_is_left_idle(seed):
    traffic = SharedTraffic(seed)
    traffic.run()
    assert not traffic.world.violations()


def test_offering_only_the_first_queues_and_users_changes_no_bind(monkeypatch):
    def binds():
        traffic = SharedTraffic(0)
        traffic.run()
        pods = (obj for kind, _, obj in traffic.world.history if kind == "Pod")
        return list({name_of(p): node for p in pods if (node := p["spec"].get("nodeName"))}.items())

    monkeypatch.setattr(
        promises, "is_worth_precedence", lambda state, ask, promise: isinstance(promise, Promise)
    )
    monkeypatch.setattr(Traffic, "_disturb", lambda self: None)
    with_short_cuts = binds()
    monkeypatch.setattr(
        UnschedulableClasses,
        "foremost",
        lambda self, places, count: [self.classes[each] for each in places],
    )
    assert binds() == with_short_cuts
