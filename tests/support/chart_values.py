"""Derives the chart's `settings` values and their schema from the daemon's own settings.

After changing a setting, run `python -m tests.support.chart_values`.
"""

import json
from pathlib import Path

import yaml
from pydantic.alias_generators import to_camel

from reconciler.settings import Settings

CHART = Path(__file__).parents[2] / "helm"
SET_BY_THE_CHART = {"namespace", "webhook_cert_dir"}
# A variable would win over the ConfigMap's key for the same thing, so these stay unset.
FROM_THE_CONFIG_MAP = {
    "disable_gangs",
    "log_level",
    "node_scoring",
    "placeholder_image",
    "unique_app_ids",
    "volume_bind_timeout_seconds",
}
READ_BY_TEMPLATES = ("config_prefix", "http_port", "scheduler_name", "webhook_port")
_HEADING = "\nsettings:\n"


def settings_values():
    defaults = {
        name: None if name in FROM_THE_CONFIG_MAP else field.default
        for name, field in Settings.model_fields.items()
        if name not in SET_BY_THE_CHART
    }
    defaults |= {"bind_address": "0.0.0.0", "require_token": True}
    return {to_camel(name): value for name, value in defaults.items()}


def settings_schema():
    properties = {}
    for name, schema in Settings.model_json_schema()["properties"].items():
        rules = schema.get("anyOf", [schema])[0]
        rules = {key: rules[key] for key in rules if key not in ("title", "default", "format")}
        if name not in READ_BY_TEMPLATES:
            rules["type"] = [rules["type"], "null"]
            if "enum" in rules:
                rules["enum"].append(None)
        if name not in SET_BY_THE_CHART:
            properties[to_camel(name)] = rules
    return {
        "type": "object",
        "additionalProperties": False,
        "required": [to_camel(name) for name in READ_BY_TEMPLATES],
        "properties": properties,
    }


if __name__ == "__main__":
    values_file, schema_file = CHART / "values.yaml", CHART / "values.schema.json"
    head, _, _ = values_file.read_text().partition(_HEADING)
    tail = yaml.safe_dump({"settings": settings_values()}, sort_keys=False)
    values_file.write_text(f"{head}\n{tail}")
    whole = json.loads(schema_file.read_text())
    whole["properties"]["settings"] = settings_schema()
    schema_file.write_text(json.dumps(whole, indent=2) + "\n")
