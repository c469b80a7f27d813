"""Limits and guarantees on what no node has, which are most likely misspelt."""

from collections.abc import Iterator
from difflib import get_close_matches

from reconciler.model.config.findings import Finding, quote
from reconciler.model.config.tree import Partition
from reconciler.model.resources import of_model, split_model
from reconciler.scheduler.guarantees import cluster_size
from reconciler.state.cache import Cache

MOST_NAMED = 10


def limited_names(partition: Partition) -> dict[str, str]:
    """Return each resource that the config limits or guarantees, with its first queue."""
    found: dict[str, str] = {}
    for path, spec in partition.queues.items():
        limits = (*spec.user_limits.values(), *spec.group_limits.values())
        template = (spec.template.max, spec.template.guaranteed) if spec.template else ()
        for amounts in (spec.max, spec.guaranteed, *(each.resources for each in limits), *template):
            for name in amounts:
                found.setdefault(name, path)
    return found


def unknown_limits(cache: Cache, limited: dict[str, str]) -> Iterator[Finding]:
    """Yield a warning for each limited name that no node has, if there are any nodes."""
    resources, models = set(cluster_size(cache.nodes)), set(cache.ledger.models.values())
    for name, path in limited.items() if resources else ():
        resource, model = split_model(name)
        if resource not in resources:
            cause, nearest = f"no node has {quote(resource)}", _nearest(resource, resources)
        elif model and model not in models:
            cause = (
                f"no node has the label {cache.tuning.model_label} with the value {quote(model)}"
            )
            nearest = (meant := _nearest(model, models, 0)) and of_model(resource, meant)
        else:
            continue
        hint = f"; the nearest is {nearest}" if nearest else ""
        yield Finding(None, path, f"{quote(name)} has no effect for now: {cause}{hint}")


def _nearest(word: str, choices: set[str], cutoff: float = 0.5) -> str | None:
    """Return the choice most like the word. People write H100 for NVIDIA-H100-80GB-HBM3."""
    by_lower, word = {each.lower(): each for each in sorted(choices)}, word[:100].lower()
    containing = [each for each in by_lower if word in each]
    close = get_close_matches(word, containing or by_lower, 1, 0 if containing else cutoff)
    return by_lower[close[0]] if close else None
