"""The objects that are not read whole, each with the reason. Every replica has the same."""

from typing import NamedTuple

from reconciler.kube.kinds import Subject


class SetAside(NamedTuple):
    subject: Subject
    reason: str  # completes "it has ..."

    @property
    def note(self) -> str:
        return f"The scheduler has set this {self.subject.kind} aside, as it has {self.reason}"
