"""The kinds of object that we read or write, and their URL paths."""

from dataclasses import dataclass
from urllib.parse import quote

import msgspec


@dataclass(frozen=True)
class Kind:
    api_version: str
    name: str
    plural: str

    @property
    def group(self) -> str:
        """The API group, which is empty for core kinds."""
        return self.api_version.rpartition("/")[0]

    def path(
        self, namespace: str | None = None, name: str | None = None, subresource: str | None = None
    ) -> str:
        """The path of a collection, of one object, or of one of its subresources."""
        if name == "":
            # That path is the collection's, and a DELETE on it would remove every object.
            raise ValueError(f"the name of a {self.name} cannot be empty")
        path = f"/apis/{self.api_version}" if self.group else f"/api/{self.api_version}"
        if namespace:
            path += f"/namespaces/{quote(namespace, safe='')}"
        path += f"/{self.plural}"
        if name:
            path += f"/{quote(name, safe='')}"
        return f"{path}/{subresource}" if subresource else path


class Subject(msgspec.Struct, frozen=True, rename="camel"):
    """The object that an event is about."""

    api_version: str
    kind: str
    namespace: str | None
    name: str
    uid: str


PODS = Kind("v1", "Pod", "pods")
NODES = Kind("v1", "Node", "nodes")
NAMESPACES = Kind("v1", "Namespace", "namespaces")
CONFIG_MAPS = Kind("v1", "ConfigMap", "configmaps")
RESOURCE_QUOTAS = Kind("v1", "ResourceQuota", "resourcequotas")
LIMIT_RANGES = Kind("v1", "LimitRange", "limitranges")
CLAIMS = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
VOLUMES = Kind("v1", "PersistentVolume", "persistentvolumes")
STORAGE_CLASSES = Kind("storage.k8s.io/v1", "StorageClass", "storageclasses")
CSI_NODES = Kind("storage.k8s.io/v1", "CSINode", "csinodes")
CSI_DRIVERS = Kind("storage.k8s.io/v1", "CSIDriver", "csidrivers")
CSI_CAPACITIES = Kind("storage.k8s.io/v1", "CSIStorageCapacity", "csistoragecapacities")
VOLUME_ATTACHMENTS = Kind("storage.k8s.io/v1", "VolumeAttachment", "volumeattachments")
JOBS = Kind("batch/v1", "Job", "jobs")
DAEMON_SETS = Kind("apps/v1", "DaemonSet", "daemonsets")
PRIORITY_CLASSES = Kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses")
DISRUPTION_BUDGETS = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
LEASES = Kind("coordination.k8s.io/v1", "Lease", "leases")
EVENTS = Kind("events.k8s.io/v1", "Event", "events")
DEVICE_CLASSES = Kind("resource.k8s.io/v1", "DeviceClass", "deviceclasses")
DEVICE_TAINT_RULES = Kind("resource.k8s.io/v1", "DeviceTaintRule", "devicetaintrules")
RESOURCE_SLICES = Kind("resource.k8s.io/v1", "ResourceSlice", "resourceslices")
RESOURCE_CLAIMS = Kind("resource.k8s.io/v1", "ResourceClaim", "resourceclaims")
CLAIM_TEMPLATES = Kind("resource.k8s.io/v1", "ResourceClaimTemplate", "resourceclaimtemplates")
CORE_EVENTS = Kind("v1", "Event", "events")  # which can be selected by their source
POD_TEMPLATES = Kind("v1", "PodTemplate", "podtemplates")
PROVISIONING_REQUESTS = Kind(
    "autoscaling.x-k8s.io/v1", "ProvisioningRequest", "provisioningrequests"
)
