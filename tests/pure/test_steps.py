"""What comes due for a whole backlog at once is done over several steps, and in order."""

from reconciler.controllers import work_queue
from reconciler.controllers.work_queue import WorkQueue
from reconciler.state import backlog
from tests.support.manifests import pod


def test_deadlines_that_have_passed_are_taken_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr(work_queue, "_DEADLINES_PER_STEP", 3)
    keys = WorkQueue()
    for key in range(20):
        keys.enqueue_at(key, key)
    for key in range(5):
        keys.forget(key)

    assert (keys.pop(100), len(keys)) == (5, 2)
    assert list(iter(lambda: keys.pop(100), None)) == list(range(6, 20))


def test_deadlines_that_were_brought_forward_are_not_looked_at_all_at_once(monkeypatch):
    class Key(int):
        lookups = 0

        def __hash__(self):
            Key.lookups += 1
            return int(self)

    monkeypatch.setattr(work_queue, "_DEADLINES_PER_STEP", 3)
    keys, taken, most = WorkQueue(), [], 0
    for when in (120, 10):
        for key in map(Key, range(1000)):
            keys.enqueue_at(key, when)
    for _ in range(1000):
        Key.lookups = 0
        taken.append(keys.pop(200))
        keys.enqueue_at("write", 300)
        most = max(most, Key.lookups)

    assert taken == list(range(1000))
    assert keys.next_deadline == 300
    assert most < 100


def test_a_backlog_is_sorted_in_parts_before_any_of_it_starts(world, monkeypatch):
    parts, refile = [], backlog.Backlog._refile_classes

    def noting(self, lines):
        parts.append(len(lines))
        refile(self, lines)

    monkeypatch.setattr(backlog, "_CLASSES_PER_STEP", 4)
    monkeypatch.setattr(backlog.Backlog, "_refile_classes", noting)
    world.add(*(pod(f"size-{n}", cpu=f"{1001 + n}m", priority=n) for n in range(20)))
    world.settle()
    world.add_nodes(1, cpu=2)
    world.settle()

    assert max(parts) == 4
    assert world.node_of("size-19")
    assert len(world.bound()) == 1
