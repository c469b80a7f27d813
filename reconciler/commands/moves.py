"""The lines in which `explain` and `nodes` say what moving jobs would gain."""

from collections.abc import Iterator

from reconciler.commands.listing import some
from reconciler.model.json import Json
from reconciler.model.resources import describe


def about_moves(moves: Json) -> Iterator[str]:
    """Yield the verdict, and a line for each job that is in the way."""
    yield moves["message"]
    for job in moves["jobs"]:
        own = job["namespace"] and f"{job['kind']} {job['namespace']}/{job['name']}"
        name = own or f"a job of another namespace, in queue {job['queue']}"
        whence = f" from {some(job['nodes'])}" if job["nodes"] else ""
        whither = f" to {some(job['to'])}" if job["to"] else ""
        why_not = f": {job['whyNot']}" if job["whyNot"] else ""
        yield f"{name} ({describe(job['resources'])}){whence}{whither}{why_not}"
