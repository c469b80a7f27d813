"""What the routes read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.metadata import version

from aiohttp import web

from reconciler.clock import CLOCK
from reconciler.model.config.service import Service
from reconciler.model.json import Json
from reconciler.settings import Settings
from reconciler.state.cache import Cache
from reconciler.state.journal import Journal
from reconciler.state.replica import Replica
from reconciler.state.reservations import Reservation

VERSION = version("gang-reconciler")


@dataclass(slots=True)
class Site:
    replica: Replica
    journal: Journal
    settings: Settings
    config_maps: Mapping[str, Json] = field(default_factory=dict)
    clock: Callable[[], float] = CLOCK.now

    @property
    def cache(self) -> Cache:
        return self.replica.cache

    @property
    def service(self) -> Service:
        return self.cache.config.service if self.cache.config else Service()

    @property
    def reservations(self) -> list[Reservation]:
        return list(self.replica.leading.reservations) if self.replica.leading else []

    def node_names(self) -> list[str]:
        """Return the node names, sorted. The list is shared: do not change it."""
        nodes = self.cache.nodes
        return nodes.memo("sorted names", lambda: sorted(node.name for node in nodes))


SITE = web.AppKey("site", Site)
