from collections.abc import Iterator

from manual.fields import model_sections, models_in, type_name
from manual.markdown import code, section, table
from manual.openapi import UNITS, own_routes, reply_types
from manual.replies import replies_of
from manual.routes import FORWARDED, NEEDS_LEADER, OWN_ANSWER, PREFIX, Route, served_routes
from manual.source import details
from reconciler.web import access, app, forwarding, sign_in
from reconciler.web.viewer import Viewer
from reconciler.web.yunikorn import routes as yunikorn

_STANDBY = {
    OWN_ANSWER: "Each replica gives its own answer.",
    FORWARDED: "A standby forwards it if it can.",
    NEEDS_LEADER: "It needs a leader.",
}


def blocks() -> Iterator[str]:
    yield "# REST API"
    yield details(app)
    yield "## Replicas"
    yield details(forwarding)
    yield "## Access"
    yield details(access)
    yield "### Signing in"
    yield details(sign_in)
    yield "### What a tenant sees"
    yield details(Viewer)
    yield "## Our routes"
    yield f"Paths with no leading slash are under `{PREFIX}`. {UNITS}"
    yield "[openapi.json](openapi.json) describes the same routes in OpenAPI 3.1."
    yield from map(_own, own_routes())
    yield "## YuniKorn's routes"
    yield details(yunikorn)
    yield "[Differences from YuniKorn](yunikorn.md) lists the values that are not YuniKorn's."
    rows = (_yunikorns(route) for route in served_routes() if route.is_yunikorns)
    yield table(("Route", "Reply", "Notes"), rows)
    yield "## Replies"
    models = sorted(models_in(reply_types()), key=lambda each: each.__name__)
    yield from model_sections(models, 3, every_field=False)


def _own(route: Route) -> str:
    facts = _STANDBY[route.on_a_standby]
    if route.path.startswith(PREFIX):
        facts += f" Reply: {' or '.join(map(type_name, replies_of(route.path)))}."
        facts += " A tenant gets 403." * (not route.for_tenants)
    rows = ((code(*names), kind or "string", text) for names, kind, text in route.query)
    query = table(("Parameter", "Type", "Description"), rows)
    name = f"{route.method} {route.path.removeprefix(PREFIX)}"
    return section(3, name, route.summary, route.description, facts, query)


def _yunikorns(route: Route) -> tuple[str, str, str]:
    is_closed = not route.for_tenants and route.path not in access.METRICS
    notes = _STANDBY[route.on_a_standby] * (route.on_a_standby != FORWARDED)
    name = route.path if route.method == "GET" else f"{route.method} {route.path}"
    return code(name), route.summary, notes + " A tenant gets 403." * is_closed
