"""What the placeholder controller publishes about a gang."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from reconciler.model.config.tree import TimeoutStyle
from reconciler.model.declaration import Declaration
from reconciler.model.records import Attempt
from reconciler.model.shape import Template
from reconciler.state.allocations import Allocation
from reconciler.state.layout import TopologyConstraint


@dataclass(frozen=True, slots=True, eq=False)
class GangStatus:
    attempt: Attempt
    declaration: Declaration | None
    style: TimeoutStyle = "Soft"
    whole: bool = False  # every owed slot has an allocation, so claims may be bound
    secured: bool = False  # and is safe, so members may bind
    placeholders_refused: bool = False
    templates: Mapping[str, Template] = field(default_factory=dict)  # by group: a slot's real size
    allocations: Collection[Allocation] = ()
    arrived: Mapping[str, int] = field(default_factory=Counter)  # bound since `attempt`
    leaving: Collection[str] = ()  # placeholders that are to be deleted
    surplus: Mapping[str, int] = field(default_factory=Counter)  # slots that no member can come for
    below_minimum: bool = False  # it is rigid, and has lost members since it started
    rules: tuple[TopologyConstraint, ...] = ()  # of its topology and models
