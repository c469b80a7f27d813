"""The signals of the cache."""

from reconciler.model.pod import Pod
from reconciler.model.sources.base import Ref
from reconciler.model.storage import ClaimKey
from reconciler.state.applications import Application
from reconciler.state.autoscaler import Name
from reconciler.state.devices.survey import Survey
from reconciler.state.jobs.job import Job
from reconciler.state.ledger import Entry
from reconciler.state.queues import Account
from reconciler.state.signals import Signal


class Changes:
    """The signals that controllers subscribe to. They are replaced when a term as leader ends."""

    def __init__(self) -> None:
        # One of our pods, before and after, just before it is entered in the ledger.
        self.pod: Signal[[Pod | None, Pod | None]] = Signal()
        # An application gained, lost or changed a pod. True if it moved to another queue or user.
        self.app: Signal[[Application, bool]] = Signal()
        self.account_left: Signal[[Account]] = Signal()  # by an application, with what it uses
        # A node changed. True if the earlier node of this name, if there was one, is gone.
        self.node: Signal[[str, bool]] = Signal()
        self.ledger: Signal[[Entry | None, Entry | None]] = Signal()
        self.namespace: Signal[[str]] = Signal()  # its ResourceQuotas, their usage or its Jobs
        self.namespace_quota: Signal[[str]] = Signal()  # its annotations
        self.namespace_labels: Signal[[]] = Signal()
        self.claims: Signal[[str]] = Signal()  # what this pending pod's claims depend on
        # Devices were freed outside the ledger: on this node or, with None, on any.
        self.devices: Signal[[str | None]] = Signal()
        self.long_survey: Signal[[Survey]] = Signal()  # it is to go on in the background
        self.device_claim: Signal[[ClaimKey]] = Signal()
        # The devices of this node's allocations were chosen again.
        self.allocated_devices: Signal[[str]] = Signal()
        self.source: Signal[[Ref]] = Signal()  # a pod group or workload, or one of its pods
        self.config: Signal[[]] = Signal()
        self.limit: Signal[[Pod]] = Signal()  # a bound pod has a new time limit
        self.protection: Signal[[]] = Signal()  # a disruption budget changed
        self.nominated: Signal[[Pod]] = Signal()  # its row in `nominated` has changed
        self.job: Signal[[Job, bool]] = Signal()  # as `Jobs.changed`
        self.job_pod: Signal[[Job, Pod | None, Pod | None]] = Signal()
        self.job_records: Signal[[]] = Signal()  # the stored ones have been read anew
        self.autoscaler: Signal[[Name | None]] = Signal()  # what we show it, or else what it says
