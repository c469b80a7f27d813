"""What the leader keeps about a gang. Only `attempt` has to outlive it, and that is recorded."""

import math
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field

from reconciler.model.config.tree import TimeoutStyle
from reconciler.model.declaration import Declaration
from reconciler.model.records import Attempt
from reconciler.model.resource_quota import QuotaClass
from reconciler.model.shape import Shape, Template
from reconciler.scheduler.placement.domains.rules import Ruling
from reconciler.state.applications import Application
from reconciler.state.gangs import GangStatus
from reconciler.state.reports import Wait
from reconciler.state.seats import Seat


@dataclass(slots=True, eq=False)
class Gang:
    app: Application
    attempt: Attempt = field(default_factory=Attempt)
    declaration: Declaration | None = None
    undeclared: Wait | None = None  # why its source gives no declaration
    ruling: Ruling = field(default_factory=Ruling)  # of its topology and models
    has_moved: bool = False  # out of a domain, so its members' nominated nodes are of no use
    templates: dict[str, Template] = field(default_factory=dict)  # by group: a slot's real size
    admitted: dict[str, tuple[Shape, Shape]] = field(default_factory=dict)  # as declared, as stored
    surplus: dict[str, int] = field(default_factory=dict)  # slots that their Job will never fill
    seats: dict[Seat, None] = field(default_factory=dict)
    whole: bool = False  # every owed slot has a seat
    secured: bool = False  # and is safe, so members may bind
    secured_since: float | None = None  # when this leader first saw that, with members to bind
    arrived: Counter[str] = field(default_factory=Counter)  # bound since `attempt` was updated
    # Names of placeholders that were ordered and have not been seen, by attempt number and group.
    ordered: dict[tuple[int, str], list[str]] = field(default_factory=dict)
    leaving: dict[str, str] = field(default_factory=dict)  # placeholders to delete, and why
    terminating: dict[str, float] = field(default_factory=dict)  # placeholders, and since when
    failed_placeholders: set[str] = field(default_factory=set)
    placeholder_refusal: str | None = None
    unseated_placeholders: int = 0  # made only for autoscalers to see
    # Members that have a seat and no pod: no ResourceQuota counts them yet.
    uncounted: Counter[QuotaClass] = field(default_factory=Counter)
    lost: int | None = None  # members of a started gang that have no replacement yet
    short_since: float | None = None  # since when it has run below its minimum
    restarting: bool = False  # its recovery timeout has evicted some members, and not yet all
    quota_kept_until: float = 0
    said: set[Hashable] = field(default_factory=set)  # events, once for each attempt
    told: dict[str, set[Hashable]] = field(default_factory=dict)  # and once for each pod
    not_before: float = 0  # keeps a huge gang from being synced after every event
    seats_counted: int = 0  # at the last sync
    in_line: bool | None = None  # whether it would fit once running work has ended, if known
    preempted_at: float = -math.inf
    recheck: float = math.inf  # the earliest time that this sync has asked for

    def recheck_at(self, when: float) -> None:
        self.recheck = min(self.recheck, when)

    @property
    def style(self) -> TimeoutStyle:
        declared = self.declaration.style if self.declaration else None
        default = self.declaration.default_style if self.declaration else "Soft"
        style = declared or self.app.account.queue.spec.properties.timeout_style or default
        # Singly, its first pod could pick too small a domain.
        waits = self.ruling.holds_out or (style == "Soft" and self.ruling.is_strict)
        return "Wait" if waits else style

    @property
    def status(self) -> GangStatus:
        return GangStatus(
            self.attempt,
            self.declaration,
            self.style,
            self.whole,
            self.secured,
            self.placeholder_refusal is not None,
            self.templates,
            self.seats,
            self.arrived,
            self.leaving,
            self.surplus,
            self.short_since is not None,
            self.ruling.rules,
        )
