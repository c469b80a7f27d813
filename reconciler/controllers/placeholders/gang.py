"""What the leader keeps about a gang. Only `attempt` has to outlive it, and that is recorded.

Every module may read each part, and only the one named in its `Annotated` changes it.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Annotated

from reconciler.controllers.placeholders.allocation import GangAllocations
from reconciler.controllers.placeholders.grant import Grant
from reconciler.controllers.placeholders.notices import GangEvents
from reconciler.model.config.tree import TimeoutStyle
from reconciler.model.declaration import Declaration
from reconciler.model.records import Attempt
from reconciler.model.shape import Shape, Template
from reconciler.scheduler.placement.domains.rules import TopologyConstraints
from reconciler.state.allocations import Allocation
from reconciler.state.applications import Application
from reconciler.state.gangs import GangStatus


@dataclass(slots=True)
class Progress:
    """What this leader knows of the attempt, beside its record."""

    taking_over: bool  # it had pods before this leader's term, and has not been allocated since
    believes_records_until: float = -math.inf
    secured_since: float | None = None  # with members to bind
    write_grant_at: float | None = None  # if the pods have an earlier one


@dataclass(slots=True)
class Sizes:
    """The sizes of a gang's slots, by group."""

    templates: dict[str, Template] = field(default_factory=dict)  # a slot's real size
    admitted: dict[str, tuple[Shape, Shape]] = field(default_factory=dict)  # as declared, as stored
    surplus: dict[str, int] = field(default_factory=dict)  # slots that their Job will never fill


@dataclass(slots=True)
class Placeholders:
    # Names that were ordered and have not been seen, by attempt number and group.
    ordered: dict[tuple[int, str], list[str]] = field(default_factory=dict)
    leaving: dict[str, str] = field(default_factory=dict)  # to be deleted, and why
    terminating: dict[str, float] = field(default_factory=dict)  # and since when
    failed: set[str] = field(default_factory=set)
    refusal: str | None = None


@dataclass(slots=True)
class Losses:
    unreplaced: int | None = None  # members that have ended, if they have been counted
    quota_kept_until: float = 0
    preempted_at: float = -math.inf  # when a member was last chosen as a victim


@dataclass(slots=True, eq=False)
class Gang:
    """The leader's state of one gang, in parts that have one writer each."""

    app: Application
    attempt: Annotated[Attempt, "attempts"]
    progress: Annotated[Progress, "attempts"]
    declaration: Annotated[Declaration | None, "vetting"] = None
    topology: Annotated[TopologyConstraints, "domains"] = field(default_factory=TopologyConstraints)
    sizes: Annotated[Sizes, "slots"] = field(default_factory=Sizes)
    allocated: Annotated[GangAllocations, "allocation"] = field(default_factory=GangAllocations)
    grant: Annotated[Grant, "grant"] = field(default_factory=Grant)
    placeholders: Annotated[Placeholders, "securing"] = field(default_factory=Placeholders)
    losses: Annotated[Losses, "extras"] = field(default_factory=Losses)
    below_minimum_since: Annotated[float | None, "recovery"] = None
    events: Annotated[GangEvents, "notices"] = field(default_factory=GangEvents)
    next_sync: Annotated[float, "controller"] = 0  # a huge gang is not synced after every event

    @property
    def allocations(self) -> Collection[Allocation]:
        return self.allocated.allocations

    @property
    def style(self) -> TimeoutStyle:
        declared = self.declaration.style if self.declaration else None
        default = self.declaration.default_style if self.declaration else "Soft"
        style = declared or self.app.account.queue.spec.properties.timeout_style or default
        # Singly, its first pod could pick too small a domain.
        waits = self.topology.waits_for_preferred or (style == "Soft" and self.topology.is_strict)
        return "Wait" if waits else style

    @property
    def status(self) -> GangStatus:
        return GangStatus(
            self.attempt,
            self.declaration,
            self.style,
            self.allocated.whole,
            self.allocated.secured,
            self.placeholders.refusal is not None,
            self.sizes.templates,
            self.allocated.allocations,
            self.allocated.arrived,
            self.placeholders.leaving,
            self.sizes.surplus,
            self.below_minimum_since is not None,
            self.topology.rules,
        )
