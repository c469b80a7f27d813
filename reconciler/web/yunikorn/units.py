"""How YuniKorn writes amounts, times and empty fields."""

from reconciler.model.json import Json
from reconciler.model.resources import Resources

PARTITION = "default"


def filled(**fields: object) -> Json:
    """Return the fields that are not empty, as Go's `omitempty` does."""
    return {name: value for name, value in fields.items() if value}


def resource_name(name: str) -> str:
    return "vcore" if name == "cpu" else name


def amounts(resources: Resources) -> dict[str, int]:
    return {"vcore" if name == "cpu" else name: amount for name, amount in resources.items()}


def usage(used: Resources, *limits: Resources) -> dict[str, int]:
    """Return usage in YuniKorn's units.

    A model's part would count twice in a client's sums, so it is shown only beside a limit.
    """
    return amounts(
        {n: a for n, a in used.items() if "@" not in n or any(n in each for each in limits)}
    )


def percent(used: Resources, whole: Resources) -> dict[str, int]:
    shares = {
        name: used[name] * 100 // most if most else 100 * bool(used[name])
        for name, most in whole.items()
        if name in used
    }
    return amounts(shares)


def nanoseconds(seconds: float) -> int:
    return round(seconds * 1e6) * 1000


def duration(seconds: float) -> str:
    """Format a duration as Go does: `30s`, `2m0s`, `1h0m0s`."""
    minutes, rest = divmod(seconds, 60)
    hours, minutes = divmod(int(minutes), 60)
    return (f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else "") + f"{rest:g}s"
