"""Admitting a change to one of the two ConfigMaps that hold the config."""

from collections.abc import Mapping

from reconciler.model.config.configmaps import ConfigReport, read_config
from reconciler.model.json import Json
from reconciler.policy.webhooks.calendar import Outlook, check_calendar
from reconciler.policy.webhooks.review import AdmissionRequest, Admitted, Denied


def validate_config(
    request: AdmissionRequest,
    namespace: str,
    prefix: str,
    stored: Mapping[str, Json],
    outlook: Outlook,
) -> Admitted:
    """Judge the ConfigMap together with its stored partner. A large config takes a second."""
    new, old = request.object, request.old_object
    names = (f"{prefix}-defaults", f"{prefix}-configs")
    if new is None or request.kind.kind != "ConfigMap" or request.namespace != namespace:
        return Admitted()
    name = (new.get("metadata") or {}).get("name")
    if name not in names or (old is not None and _content(old) == _content(new)):
        return Admitted()

    def read_with(this: Json | None) -> ConfigReport:
        return read_config(*(this if each == name else stored.get(each) for each in names))

    report = read_with(new)
    inherited = set(report.errors)
    # If both were broken and each had to wait for the other, neither could be mended.
    for version in (None, old):
        if inherited:
            inherited &= set(read_with(version).errors)
    if own := [error for error in report.errors if error not in inherited]:
        raise Denied("\n  ".join([f"ConfigMap {name} is invalid:", *map(str, own)]))
    partner = names[names[0] == name]
    pending = [f"not in force until {partner} is mended: {error}" for error in report.errors]
    pending += check_calendar(name, report, read_with(old), outlook)
    return Admitted([], [*pending, *map(str, report.warnings)])


def _content(config_map: Json) -> tuple[Json, Json]:
    return config_map.get("data") or {}, config_map.get("binaryData") or {}
