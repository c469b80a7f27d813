"""The health check, in YuniKorn's form."""

import numpy as np

from reconciler.model.json import Json
from reconciler.web.site import Site
from reconciler.web.yunikorn.units import filled

_NAMED = 10


def health(site: Site) -> Json:
    replica, nodes = site.replica, site.cache.nodes
    verdict, faults = replica.config, replica.tally["faults"]
    overfull = np.flatnonzero((nodes.free < 0).any(axis=0) & nodes.present)[:_NAMED]
    queues = site.cache.apps.tree.queues.values()
    overdrawn = [each.path for each in queues if min(each.quota.used.values(), default=0) < 0]
    checks = [
        _check(
            "Scheduling errors",
            "No work has been set aside because of a bug",
            f"{faults} fault(s) since the start; the log has the tracebacks" if faults else "",
        ),
        _check(
            "Control loops",
            "Every loop is running",
            f"The {replica.dead_loop} loop has died" if replica.dead_loop else "",
        ),
        _check(
            "Leader",
            "A replica holds the Lease",
            "" if replica.lease_holder() else "The Lease has no holder",
        ),
        _check(
            "Config",
            "The ConfigMaps are valid and in force",
            "; ".join([*map(str, verdict.errors), *(f"{n} is gone" for n in verdict.vanished)]),
        ),
        _check(
            "Negative resources",
            "No node has more requested of it than it offers",
            ", ".join(nodes.names[column] for column in overfull),
        ),
        _check("Negative resources", "No queue uses less than zero", ", ".join(overdrawn[:_NAMED])),
    ]
    return {"Healthy": all(each["Succeeded"] for each in checks), "HealthChecks": checks}


def _check(name: str, description: str, trouble: str) -> Json:
    return {"Name": name, "Succeeded": not trouble, "Description": description} | filled(
        DiagnosisMessage=trouble
    )
