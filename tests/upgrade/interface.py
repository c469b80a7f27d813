"""The public interface as data. As a script, it prints that of the `reconciler` on PYTHONPATH."""

import json
from enum import Enum
from pathlib import Path

import typer.main
import yaml
from prometheus_client.parser import text_string_to_metric_families

import reconciler
from reconciler.cli import app
from reconciler.settings import Settings

CHART = Path(reconciler.__file__).parents[1] / "helm"


def flags():
    """Such as `explain --output VALUE`, `explain --output=json` and `explain $RECONCILER_TOKEN`."""
    top, found = typer.main.get_command(app), set()
    for name, command in {"": top, **top.commands}.items():
        found.add(name)
        for option in command.params:
            is_argument = option.param_type_name == "argument"
            spellings = ["ARGUMENT"] if is_argument else [*option.opts, *option.secondary_opts]
            value = "" if is_argument or option.is_flag else " VALUE"
            choices = type(option.default) if isinstance(option.default, Enum) else ()
            found |= {f"{name} {spelling}{value}" for spelling in spellings}
            found |= {f"{name} {spellings[0]}={choice.value}" for choice in choices}
            found |= {f"{name} ${option.envvar}"} if option.envvar else set()
    return sorted(filter(None, map(str.strip, found)))


def settings():
    """For each, values that it takes: the default, every choice, and the ends of its range."""
    found = {}
    for name, schema in Settings.model_json_schema()["properties"].items():
        rules = schema.get("anyOf", [schema])[0]
        values = [schema.get("default"), rules.get("minimum"), rules.get("maximum")]
        values += rules.get("enum", ())
        found[name] = [value for value in dict.fromkeys(values) if value is not None]
    return found


def chart_value_names():
    def below(schema):
        for name, inner in schema.get("properties", {}).items():
            yield name
            yield from (f"{name}.{each}" for each in below(inner))

    return sorted(below(json.loads((CHART / "values.schema.json").read_text())))


def fields(value, path=""):
    """Each place in a JSON value that is not null, with its type: `.items[].id: string`."""
    if isinstance(value, dict):
        return {each for key in value for each in fields(value[key], f"{path}.{key}")}
    if isinstance(value, list):
        return {each for item in value for each in fields(item, f"{path}[]")}
    kind = {bool: "boolean", int: "number", float: "number", str: "string"}.get(type(value))
    return {f"{path}: {kind}"} if kind else set()


def series(page):
    """Each metric on a page, with its type and the names of its labels."""
    return {
        f"{family.type} {sample.name}{{{','.join(sorted(sample.labels))}}}"
        for family in text_string_to_metric_families(page)
        for sample in family.samples
    }


if __name__ == "__main__":
    described = {
        "flags": flags(),
        "settings": settings(),
        "chartValueNames": chart_value_names(),
        "chartValues": yaml.safe_load((CHART / "values.yaml").read_text()),
    }
    print(json.dumps(described))
