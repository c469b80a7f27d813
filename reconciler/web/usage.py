"""The accounts' route. docs/sharing.md describes it."""

from collections.abc import Iterator
from datetime import date

from aiohttp import web

from reconciler.model.accounts import DAY_SECONDS, Totals, add, by_model, unpack_day
from reconciler.model.config.findings import quote
from reconciler.model.json import Json
from reconciler.model.meta import format_time
from reconciler.scheduler.guarantees import cluster_size
from reconciler.web.replies import send
from reconciler.web.site import SITE
from reconciler.web.viewer import VIEWER


async def usage(request: web.Request) -> web.StreamResponse:
    site, asked = request.app[SITE], request.query.get("since")
    try:
        since = date.fromisoformat(asked).isoformat() if asked else ""
    except ValueError:
        text = f"since is {quote(asked or '')}, and must be a day such as 2026-01-31"
        raise web.HTTPBadRequest(text=text) from None
    books, now, nodes = site.replica.accounts, site.clock(), site.cache.nodes
    packed, recent = dict(books.packed), dict(books.since_stored(now))
    for day, totals in books.open.items():
        packed.pop(day, None)
        for payer, seconds in totals.items():
            add(recent.setdefault(day, {}), payer, seconds)
    days, names = sorted({*packed, *recent}), set(cluster_size(nodes))

    def items() -> Iterator[Json]:
        for day in days:
            if day >= since:
                totals: Totals = recent.get(day, {})
                for payer, seconds in unpack_day(packed[day]).items() if day in packed else ():
                    add(totals, payer, seconds)
                yield from _rows(day, request[VIEWER].accounts(totals))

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


def _rows(day: str, totals: Totals) -> Iterator[Json]:
    for payer in sorted(totals):
        for model, seconds in by_model(totals[payer]).items():
            rounded = {name: round(amount, 3) for name, amount in seconds.items()}
            yield {"day": day, **payer._asdict(), "model": model or None, "seconds": rounded}
