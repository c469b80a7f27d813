from collections.abc import Iterator

import reconciler.engine.engine  # noqa: F401 (it imports every module that defines a record)
from manual.fields import model_sections, models_in
from manual.source import details
from reconciler.model import accounts, history, records


def blocks() -> Iterator[str]:
    yield "# Stored data"
    yield (
        "The cluster is the scheduler's only durable state. [Annotations and labels]"
        "(annotations.md#written-by-the-scheduler) lists the keys that it writes, and "
        "[Architecture](../architecture.md) says which release has which format."
    )
    yield details(records)
    others = [accounts.AccountsState, accounts.AccountRow, history.Header, history.Story]
    models = models_in([*records.Record.__subclasses__(), *others])
    yield from model_sections(sorted(models, key=lambda each: each.__name__), 2, every_field=True)
