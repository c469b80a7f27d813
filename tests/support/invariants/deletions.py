"""I7: we delete only our own placeholders and chosen victims.

A history does not say who deleted a pod. We are blamed when nobody else can have done it: not the
test, the pod's controller, or the clean-up after its node or namespace. A victim is evicted, which
leaves a DisruptionTarget condition.
"""

from tests.support.invariants.world import Check


class Deletions(Check):
    def pod_changed(self, pod):
        world = self.world
        if pod.deleted != self.time.now or world.deleted_by_others is None:
            return
        namespace = world.namespaces[pod.namespace].current or {}
        if not (
            (pod.ours and pod.is_placeholder)
            or any(c["type"] == "DisruptionTarget" for c in pod.status.get("conditions", ()))
            or pod.uid in world.deleted_by_others
            or pod.meta.get("ownerReferences")
            or "deletionTimestamp" in namespace
            or (pod.node and world.nodes[pod.node].current is None)
        ):
            yield f"I7: {pod.name} was deleted, and is neither our placeholder nor a victim"
