"""Reading the Helm values that a release will be installed with."""

from collections.abc import Iterable
from typing import IO

import yaml
from pydantic import BaseModel, ValidationError
from pydantic.alias_generators import to_snake

from reconciler.lifecycle.access import Failed
from reconciler.settings import Settings


class _Webhooks(BaseModel):
    besideYuniKorn: bool = False


class _Migration(BaseModel):
    followYuniKorn: bool = False


class ChartValues(BaseModel):
    """The Helm values that affect what `preflight` reports."""

    settings: dict[str, object] = {}
    webhooks: _Webhooks = _Webhooks()
    migration: _Migration = _Migration()

    @property
    def options(self) -> dict[str, object]:
        """Return the chart's settings under the daemon's names."""
        return {to_snake(name): value for name, value in self.settings.items()}


def read_values(files: Iterable[IO[bytes]]) -> ChartValues:
    """Merge files of Helm values, or raise Failed. As in Helm, a later file wins."""
    merged: dict[str, dict[str, object]] = {name: {} for name in ChartValues.model_fields}
    for file in files:
        try:
            loaded = yaml.safe_load(file) or {}
            if isinstance(loaded, dict):
                loaded = {key: value for key, value in loaded.items() if value is not None}
            values = ChartValues.model_validate(loaded)
        except (yaml.YAMLError, ValidationError) as error:
            raise Failed(f"{file.name} is not a file of Helm values: {error}") from error
        for name in values.settings:
            if to_snake(name) not in Settings.model_fields:
                raise Failed(f"{file.name}: the chart has no value settings.{name}")
        for name, part in values.model_dump(exclude_unset=True).items():
            merged[name] |= part
    return ChartValues.model_validate(merged)
