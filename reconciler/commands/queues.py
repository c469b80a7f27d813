"""`reconciler queues`: each queue's use against its guarantee and its max."""

from collections.abc import Iterable, Iterator
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Annotated

import typer

from reconciler.commands.asking import asks_the_scheduler
from reconciler.commands.listing import (
    ALL,
    NONE,
    ListFormat,
    Listing,
    NoHeaders,
    Output,
    Row,
    Watch,
    amounts,
    scarcest,
    show,
)
from reconciler.model.json import Json
from reconciler.model.resources import of_model, split_model

if TYPE_CHECKING:
    from reconciler.web.client import Scheduler

_AMOUNTS = ("used", "guaranteed", "max", "pending")
_LIMITS = ("guaranteed", "max")


@asks_the_scheduler
async def queues(
    scheduler: "Scheduler",
    resource: Annotated[
        list[str] | None,
        typer.Option(
            help="The resource to show. Can be repeated.", show_default="GPUs, or else cpu"
        ),
    ] = None,
    users: Annotated[
        bool, typer.Option("--users", help="Add the fair share of each user.")
    ] = False,
    output: Output = ListFormat.TABLE,
    watch: Watch = False,
    no_headers: NoHeaders = False,
) -> None:
    """List the queues: their use, guarantee and max, their fair share, and the limit that binds.
    \f
    Amounts are of accelerators, or else of CPUs, and `-o wide` shows all resources. A parent
    includes its children. Some columns appear only where the cluster has a use for them.

    - `RUNNING`, `WAITING`: counts of jobs. A held job waits, and a suspended one does neither.
    - `LIMITED-BY`: the limit for which most of its jobs wait, or `Nodes`. For jobs that you may not
      see it is just `Quota`.
    - `MODEL`: under the row for `(all)`, a queue has one for each model that it uses or that its
      limits name.
    - `STATE`: `open`, `held` or `closed`.
    - `SHARE`: its part of its own and its siblings' past usage.
    - `TARGET`: the part that its weight gives it. The further its share is below that, the sooner
      its turn comes.
    """

    def rows(reply: Json, items: list[Json]) -> Iterator[Row]:
        # The columns follow from all the queues, so that those of a watch stay put.
        everyone, root = reply["items"], reply["items"][0]
        limits = (name for each in everyone for part in _LIMITS for name in each[part])
        by_model = len(_models(root["used"])) > 1 or bool(_models(limits))
        has_fair_share = any(each["standing"] or each["users"] for each in everyone)
        has_states = any(each["state"] != "open" for each in everyone)
        for queue in items:
            names = {name for each in (root, queue) for part in _AMOUNTS for name in each[part]}
            plain = {split_model(name)[0] for name in names} - {"pods"}
            shown = resource or (
                sorted(plain) if output is ListFormat.WIDE else scarcest(plain, reply)
            )
            row = {
                "NAME": queue["name"],
                **({"MODEL": ALL} if by_model else {}),
                **({"STATE": queue["state"]} if has_states else {}),
                **{part.upper(): amounts(queue[part], shown) for part in _AMOUNTS},
                **{state.upper(): str(count) for state, count in queue["jobs"].items()},
                **(_share_cells(queue["standing"]) if has_fair_share else {}),
                "LIMITED-BY": queue["limitedBy"] or NONE,
            }
            yield row
            blank = dict.fromkeys(row, NONE) | {"NAME": queue["name"]}
            yield from (blank | each for each in (_by_model(queue, shown) if by_model else ()))
            for user, fair_share in sorted(queue["users"].items()) if users else ():
                yield blank | {"NAME": f"{queue['name']}/{user}"} | _share_cells(fair_share)

    fetch = partial(scheduler.ask, "queues")
    listing = Listing(fetch, itemgetter("name"), rows, "No queues found.")
    await show(listing, output, watch=watch, headers=not no_headers)


def _models(resources: Iterable[str]) -> set[str]:
    return {split_model(name)[1] for name in resources} - {""}


def _by_model(queue: Json, shown: list[str]) -> Iterator[Row]:
    for model in sorted(_models(name for part in _AMOUNTS for name in queue[part])):
        names = {name: of_model(name, model) for name in shown}
        parts = {
            part.upper(): {
                name: queue[part][its] for name, its in names.items() if its in queue[part]
            }
            for part in _AMOUNTS
        }
        if any(parts.values()):
            yield {"MODEL": model} | {part: amounts(each, shown) for part, each in parts.items()}


def _share_cells(fair_share: Json | None) -> Row:
    parts = ("share", "target")
    return {part.upper(): f"{fair_share[part]:.0%}" if fair_share else NONE for part in parts}
