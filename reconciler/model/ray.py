"""The application of a RayJob's pods, which have two owners and no label in common."""

import re
from collections.abc import Mapping

from reconciler.model.declaration import read_declaration

# KubeRay names the submitter's Job as the RayJob, and the cluster as the RayJob with this suffix.
_CLUSTER_SUFFIX = re.compile(r"(-raycluster)?-[a-z0-9]{5}$")


def ray_job_id(labels: Mapping[str, str], annotations: Mapping[str, str]) -> str | None:
    """Return the application id of a RayJob's pod, or None for any other.

    Only a RayJob's gang has a group for a submitter.
    """
    declared = read_declaration(annotations)
    if declared is None or "headgroup" not in declared.groups:
        return None
    if not any(name.startswith("submitter") for name in declared.groups):
        return None
    name = _CLUSTER_SUFFIX.sub("", labels.get("ray.io/cluster", "")) or labels.get("job-name")
    return f"rayjob-{name}"[:63].rstrip("-.") if name else None
