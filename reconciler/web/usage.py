"""The accounts' route."""

from collections.abc import Iterator
from datetime import date

from aiohttp import web

from reconciler.model.accounts import DAY_SECONDS, Payer, Totals, add, by_model, unpack_day
from reconciler.model.config.findings import quote
from reconciler.model.json import Json
from reconciler.model.meta import format_time
from reconciler.scheduler.guarantees import cluster_size
from reconciler.web.replies import send
from reconciler.web.site import SITE
from reconciler.web.viewer import VIEWER, Viewer


async def usage(request: web.Request) -> web.StreamResponse:
    """Return the accounts: what was used on each day, by queue, user and model.

    Query:
    - `since`: The first day, such as `2026-01-31`, in UTC.
    - `until`: The last day.
    - `by`: With `namespace`, rows are split by namespace too.
    """
    site, viewer = request.app[SITE], request[VIEWER]
    since, until = _day(request, "since") or "", _day(request, "until") or date.max.isoformat()
    if (by := request.query.get("by")) not in (None, "namespace"):
        raise web.HTTPBadRequest(text=f"by is {quote(by)}, and can only be namespace")
    books, now, nodes = site.replica.accounts, site.clock(), site.cache.nodes
    packed, recent = dict(books.packed), dict(books.since_stored(now))
    for day, totals in books.open.items():
        packed.pop(day, None)
        for payer, seconds in totals.items():
            add(recent.setdefault(day, {}), payer, seconds)
    days, names = sorted({*packed, *recent}), set(cluster_size(nodes))

    def items() -> Iterator[Json]:
        for day in days:
            if since <= day <= until:
                totals: Totals = recent.get(day, {})
                for payer, seconds in unpack_day(packed[day]).items() if day in packed else ():
                    add(totals, payer, seconds)
                yield from _rows(day, viewer.accounts(totals), viewer if by else None)

    names.update(name for totals in recent.values() for row in totals.values() for name in row)
    seen, problem = books.problem or (0, "")
    reply = {
        "now": now,
        "keptSince": days[0] if days else None,
        "accelerators": sorted(n for n in names if "@" not in n and nodes.is_accelerator(n)),
        "problem": f"{format_time(seen)}: {problem}" if now - seen < DAY_SECONDS else None,
        "items": items(),
    }
    return await send(request, reply)


def _day(request: web.Request, name: str) -> str | None:
    asked = request.query.get(name)
    try:
        return date.fromisoformat(asked).isoformat() if asked else None
    except ValueError:
        text = f"{name} is {quote(asked or '')}, and must be a day such as 2026-01-31"
        raise web.HTTPBadRequest(text=text) from None


def _rows(day: str, totals: Totals, viewer: Viewer | None) -> Iterator[Json]:
    """Yield one day's rows. With a viewer, they are split by the namespaces that it may see."""
    sums: Totals = {}
    for (queue, user, namespace), seconds in totals.items():
        add(
            sums,
            Payer(queue, user, namespace if viewer and viewer.sees(namespace) else ""),
            seconds,
        )
    for payer in sorted(sums):
        row: Json = {"day": day, "queue": payer.queue, "user": payer.user}
        if viewer is not None:
            row["namespace"] = payer.namespace or None
        for model, seconds in by_model(sums[payer]).items():
            rounded = {name: round(amount, 3) for name, amount in seconds.items()}
            yield row | {"model": model or None, "seconds": rounded}
