"""I1 on the node itself: room, selectors, taints, ports and volumes."""

from tests.support.invariants.amounts import show
from tests.support.invariants.matching import node_objections, ports_clash, selects_node
from tests.support.invariants.world import Check


class Placement(Check):
    def pod_changed(self, pod):
        if not self.is_our_bind(pod):
            return ()
        faults = None
        for node in self.world.nodes[pod.node].believable():
            found = list(self._faults(pod, node))
            if not found:
                return ()
            faults = faults or found
        return [f"I1: {pod.name} was bound to {pod.node}, but {fault}" for fault in faults]

    def _faults(self, pod, node):
        if node is None:
            yield "there is no such node"
            return
        yield from node_objections(pod.spec, node)
        yield from self._overcommits(pod, node)
        yield from self._port_clashes(pod)
        for name in pod.claims:
            faults = [self._claim_fault(c, node) for c in self.world.claims[name].believable()]
            if all(faults):
                yield f"its claim {name} {faults[0]}"

    def _overcommits(self, pod, node):
        world = self.world
        for name in pod.requests:
            used, most = world.used[pod.node][name], node.allocatable[name]
            if used <= most or (not most and name in world.inventory.extended_resources):
                continue
            unseen = sum(
                max(other.requests[name] - other.smaller[name], 0)
                for other in world.on_node[pod.node].values()
                if world.may_have_missed(other.grew, pod)
            )
            if used - unseen > most:
                yield f"that takes its {name} to {show(used)} of {show(most)}"

    def _port_clashes(self, pod):
        for port in pod.ports:
            for other in self.world.on_node[pod.node].values():
                raced = not other.bound_by_us and self.world.may_have_missed(other.bound, pod)
                if (
                    other is not pod
                    and not raced
                    and any(ports_clash(port, p) for p in other.ports)
                ):
                    yield f"{other.name} has host port {port[2]}/{port[1]} there"

    def _claim_fault(self, claim, node):
        if claim is None:
            return "does not exist"
        name = claim["spec"].get("volumeName")
        if not name:
            return "is not bound"
        for volume in filter(None, self.world.volumes[name].believable()):
            selector = volume["spec"].get("nodeAffinity", {}).get("required")
            if selector is None or selects_node(selector, node):
                return None
        return f"has the volume {name}, which that node cannot reach"
