"""The recorder beside a cluster on virtual time."""

import json
from contextlib import ExitStack

from reconciler.engine.informers import WORKLOAD_KINDS, identity_of
from reconciler.kube.kinds import PODS
from reconciler.recording.file import open_recording
from reconciler.recording.recorder import ESSENTIAL_KINDS, Recorder
from reconciler.sandbox.objects import uid_of
from reconciler.simulation.comparison import compare
from reconciler.simulation.replay import replay
from reconciler.simulation.traces import read_trace

_KINDS = {kind.name: kind for kind in (*ESSENTIAL_KINDS[:-1], *WORKLOAD_KINDS, PODS)}
_TICK_SECONDS = 5


def bind(world, pod, node):
    """Bind a pod as another scheduler would."""
    binding = {"metadata": {"annotations": {}}, "target": {"name": node}}
    world.store._bind(world.pod(pod), binding)


def replayed(path, queues=None):
    trace = read_trace(path)
    cluster = trace.recording
    around = {"node_changes": cluster.node_changes, "namespaces": cluster.namespaces}
    result = replay(trace.jobs, cluster.nodes, queues, **around)
    assert not result.faults
    return result


def compared(path, queues=None):
    return compare(read_trace(path), replayed(path, queues))


class VirtualRecorder:
    def __init__(self, world, path):
        self.path, self.recorder, self._world, self._open = path, None, world, ExitStack()
        world.store.changed.subscribe(self._follow)

    def start(self, cluster="cluster", **options):
        with ExitStack() as stack:
            file, now = stack.enter_context(open_recording(self.path)), self._world.now
            self.recorder = Recorder(file, cluster, now, **options)
            self._open = stack.pop_all()
        for name, kind in _KINDS.items():
            for obj in self._world.store.objects[name].values():
                self.recorder.put(kind, obj, now)
        self.recorder.begin(now)
        self._tick(self.recorder)

    def stop(self):
        while self.recorder.write_next(self._world.now, ending=True):
            pass
        self.kill()

    def kill(self):
        self.recorder = None
        self._open.close()

    @property
    def lines(self):
        return [json.loads(line) for line in self.path.read_text().splitlines()]

    @property
    def stories(self):
        """The last record of each job, by name."""
        return {each["name"]: each for each in self.lines if "event" not in each}

    def _tick(self, recorder):
        if recorder is self.recorder:
            while recorder.write_next(self._world.now):
                pass
            self._world.clock.after(_TICK_SECONDS, lambda: self._tick(recorder))

    def _follow(self, name, change, obj):
        if self.recorder and (kind := _KINDS.get(name)):
            if change == "put":
                self.recorder.put(kind, obj, self._world.now)
            else:
                self.recorder.drop(kind, identity_of(obj), uid_of(obj), self._world.now)
