"""How this process is doing. The loops write it, and the probes, metrics and API read it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from reconciler.model.config.findings import Finding
from reconciler.state.accounts import Accounts
from reconciler.state.cache import Cache
from reconciler.state.history.history import History
from reconciler.state.leader import LeaderState


@dataclass(frozen=True, slots=True)
class ConfigVerdict:
    """The verdict on the ConfigMaps as they are now, which are not always what is in force."""

    errors: tuple[Finding, ...] = ()
    warnings: tuple[Finding, ...] = ()
    vanished: tuple[str, ...] = ()  # ConfigMaps whose last good content stands in for them

    @property
    def valid(self) -> bool:
        return not (self.errors or self.vanished)


@dataclass(slots=True)
class Replica:
    identity: str
    started: float
    cache: Cache
    leading: LeaderState | None = None
    ready: bool = False  # the cache is filled
    denied: str | None = None  # what the API server no longer lets us do
    dead_loop: str | None = None
    config: ConfigVerdict = ConfigVerdict()
    observe: Callable[[str, float], None] = lambda name, seconds: None  # timings, for metrics
    lease_holder: Callable[[], str | None] = lambda: None  # an identity, as last seen
    tally: Counter[str] = field(default_factory=Counter)  # what it has done, over all its terms
    accounts: Accounts = field(default_factory=Accounts)  # of the present cache
    history: History | None = None  # likewise, once it has an engine
