"""I5 and I8: what is reserved for a waiting pod, and what it is told."""

import re

from tests.support.invariants.pods import OURS
from tests.support.invariants.world import Check


class Waiting(Check):
    def pod_changed(self, pod):
        key = OURS + "reservation"
        written = pod.annotations.get(key) not in (None, "", pod.earlier_annotations.get(key))
        if not pod.ours or not written or pod.created == self.time.now:
            return
        if pod.gated:
            yield f"I5: room was reserved for {pod.name}, which has a scheduling gate"
        for name in pod.claims:
            if not any(self.world.claims[name].believable()):
                yield f"I5: room was reserved for {pod.name}, whose claim {name} does not exist"

    def at_end(self):
        for pod in self.world.pods.values():
            # The API server itself explains a gated pod.
            if not pod.ours or not pod.pending or pod.gated or re.search(r"\d", pod.message or ""):
                continue
            if pod.waits_for_its_job:  # job_reasons.py judges that
                continue
            if seconds := self.time.overdue(self.time.latest[pod.ungated]):
                said = "nothing" if pod.message is None else f"{pod.message!r}, with no number"
                yield f"I8: {pod.name} has waited for {seconds} s, and says {said}"
