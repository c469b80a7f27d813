"""The routes that the HTTP port really serves, with what their handlers say of them."""

import inspect
import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple, cast

from manual.markdown import one_line
from manual.sample import sample_site
from manual.source import Undescribed, entries, path_of, required
from reconciler.kube.api import Api
from reconciler.web.access import FOR_TENANTS
from reconciler.web.app import web_app
from reconciler.web.metrics import Metrics
from reconciler.web.yunikorn import routes as yunikorn

PREFIX = "/ws/v1/reconciler/"
_PARAMETERS = re.compile(r"((?:`\w+`(?:, )?)+)(?: \((integer|repeated)\))?: (.+)")


class Parameters(NamedTuple):
    """Query parameters that share a description."""

    names: list[str]
    kind: str  # integer, repeated, or empty for a string
    description: str


class Route(NamedTuple):
    method: str
    path: str
    summary: str
    description: str
    query: list[Parameters]
    on_a_standby: str
    for_tenants: bool

    @property
    def is_yunikorns(self) -> bool:
        return self.path.startswith(("/ws/", "/debug/")) and not self.path.startswith(PREFIX)


OWN_ANSWER, FORWARDED, NEEDS_LEADER = "answers itself", "forwards", "needs the leader"


@cache
def served_routes() -> list[Route]:
    """Return all routes but those of the dashboard's files, in order of path."""
    site = sample_site()
    app = web_app(site, Metrics(site), cast(Api, None))
    comments = {
        re.sub(r":[^}]*}", "}", path): text
        for (path,), text in entries(path_of(yunikorn), "yunikorn_routes", vars(yunikorn)).items()
    }
    found = []
    for route in app.router.routes():
        path = route.resource.canonical if route.resource else "/"
        if route.method == "HEAD" or path == "/" or path.startswith("/static/"):
            continue
        text = comments.get(path) or inspect.getdoc(route.handler)
        text, _, query = required(text, path, "give its handler a docstring").partition("\nQuery:")
        summary, _, rest = text.partition("\n\n")
        found.append(
            Route(
                route.method,
                path,
                one_line(summary),
                rest.strip(),
                list(_parameters(path, query)),
                _on_a_standby(route.handler),
                path in FOR_TENANTS,
            )
        )
    return sorted(found)


def _parameters(path: str, text: str) -> Iterator[Parameters]:
    for item in map(one_line, text.split("\n- ")[1:]):
        if not (match := _PARAMETERS.fullmatch(item)):
            raise Undescribed(f"{path}: write {item!r} as `name` (integer): Its description.")
        yield Parameters(re.findall(r"\w+", match[1]), match[2] or "", match[3])


def _on_a_standby(handler: Callable[..., Any]) -> str:
    """Find `from_the_leader` among the handler's wrappers, by the argument that it keeps."""
    while hasattr(handler, "__wrapped__"):
        if "only" in (kept := inspect.getclosurevars(handler).nonlocals):
            return NEEDS_LEADER if kept["only"] else FORWARDED
        handler = handler.__wrapped__
    return OWN_ANSWER
