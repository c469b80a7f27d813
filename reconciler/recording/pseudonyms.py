"""Replacing every name in a record, so that a replay still places the jobs as it would have.

One text has one pseudonym wherever it stands, so selectors still match labels, and tolerations
taints. Text is replaced unless it is listed here as Kubernetes' own word.
"""

import hmac
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import orjson
from msgspec import structs

from reconciler.model import keys, topology_requests
from reconciler.model.declaration import read_declaration
from reconciler.model.history import Quantities, RoleRecord, Story
from reconciler.model.recording import DaemonsRecord, NamespaceRecord, NodeRecord, ObjectRecord
from reconciler.model.workloads.catalog import BY_TITLE
from reconciler.scheduler.placement.levels import WELL_KNOWN
from reconciler.state.jobs.identity import APPLICATION, POD, SPARK

_PSEUDONYM = re.compile("x[0-9a-f]{14}")
_DOMAIN = "anonymous/"  # an extended resource needs one
_HOSTNAME, _NODE_NAME = "kubernetes.io/hostname", "metadata.name"
_MEANINGFUL = frozenset(("", "root", "default", "nobody", "0.0.0.0"))  # to configs and host ports
_KINDS = frozenset((*BY_TITLE, POD, SPARK, APPLICATION, "ReplicaSet"))
_STANDARD_KEYS = frozenset(
    (
        *("", _HOSTNAME, _NODE_NAME, *WELL_KNOWN, "topology.kubernetes.io/region"),
        *(f"kubernetes.io/{each}" for each in ("os", "arch", "metadata.name")),
        *(f"node.kubernetes.io/{each}" for each in ("unschedulable", "not-ready", "unreachable")),
        *("node.kubernetes.io/instance-type", "nvidia.com/gpu.product"),
        *("cpu", "memory", "pods", "ephemeral-storage"),
        *("nvidia.com/gpu", "amd.com/gpu", "google.com/tpu", "habana.ai/gaudi"),
    )
)
_SIZED_KEY = re.compile(r"hugepages-\d+[KMG]i|nvidia\.com/mig-\d+g\.\d+gb")
_SMALL_NUMBER = re.compile(r"-?[0-9]{1,6}")
_SETTING = re.compile(r"(?i:true|false|rigid|elastic)|[0-9]{1,9}|([0-9.]{1,9}[smhd]){1,4}")
_ENUMS = ("operator", "effect", "whenUnsatisfiable", "nodeAffinityPolicy", "nodeTaintsPolicy")


def keyed_pseudonyms(key: bytes) -> Callable[[str], str]:
    """Return what gives a name's pseudonym. A pseudonym stays as it is."""

    def pseudonym(name: str) -> str:
        if _PSEUDONYM.fullmatch(name):
            return name
        return "x" + hmac.digest(key, name.encode(), "sha256").hex()[:14]

    return pseudonym


class Renamer:
    """Rewrites records with `replace` applied to each name in them."""

    def __init__(self, replace: Callable[[str], str]) -> None:
        self._replace = replace

    def name(self, text: str) -> str:
        return text if text in _MEANINGFUL else self._replace(text)

    def story(self, story: Story) -> Story:
        return structs.replace(
            story,
            namespace=self.name(story.namespace),
            name=self.name(story.name),
            uid=self.name(story.uid),
            key=self.name(story.key),
            user=self.name(story.user),
            groups=tuple(map(self.name, story.groups)),
            queue=self._queue(story.queue),
            application=self.name(story.application),
            kind=story.kind if story.kind in _KINDS else self.name(story.kind),
            resources=self._amounts(story.resources),
            annotations={key: self._setting(key, text) for key, text in story.annotations.items()},
            roles=tuple(map(self._role, story.roles)),
            runs=tuple(
                structs.replace(run, nodes=tuple(sorted(set(map(self.name, run.nodes)))))
                for run in story.runs
            ),
        )

    def record(self, record: ObjectRecord) -> ObjectRecord:
        changes: dict[str, Any]
        match record:
            case NodeRecord():
                changes = {
                    "allocatable": self._amounts(record.allocatable),
                    "labels": self._labels(record.labels, of_node=True),
                    "taints": tuple(
                        (self._key(key), self._value(key, value, of_node=True), effect)
                        for key, value, effect in record.taints
                    ),
                }
            case DaemonsRecord():
                changes = {"requests": self._amounts(record.requests)}
            case NamespaceRecord():
                changes = {
                    "labels": self._labels(record.labels, of_node=False),
                    "parent_queue": self._queue(record.parent_queue),
                    "max": self._amounts(record.max),
                    "guaranteed": self._amounts(record.guaranteed),
                }
        return structs.replace(record, name=self.name(record.name), **changes)

    def _queue(self, path: str) -> str:
        return ".".join(map(self.name, path.lower().split(".")))

    def _key(self, key: str) -> str:
        """Return the key of a label or a taint, or the name of a resource, which a taint shares."""
        if key in _STANDARD_KEYS or _SIZED_KEY.fullmatch(key):
            return key
        replaced = self.name(key.removeprefix(_DOMAIN))
        return _DOMAIN + replaced if _PSEUDONYM.fullmatch(replaced) else replaced

    def _value(self, key: str, text: str, *, of_node: bool) -> str:
        """Return a label value's pseudonym. A node's small numbers stay, for Gt and Lt."""
        is_number = of_node and key not in (_HOSTNAME, _NODE_NAME) and _SMALL_NUMBER.fullmatch(text)
        return text if is_number else self.name(text)

    def _amounts(self, amounts: Quantities) -> Quantities:
        return {self._key(name): amount for name, amount in amounts.items()}

    def _labels(self, labels: Mapping[str, str], *, of_node: bool) -> dict[str, str]:
        return {self._key(k): self._value(k, text, of_node=of_node) for k, text in labels.items()}

    def _role(self, role: RoleRecord) -> RoleRecord:
        return structs.replace(
            role,
            name=self.name(role.name),
            requests=self._amounts(role.requests),
            placement=self._rule(role.placement, "", "", of_node=False),
            labels=self._labels(role.labels, of_node=False),
            host_ports=tuple((self.name(ip), kind, port) for ip, kind, port in role.host_ports),
        )

    def _rule(self, part: Any, field: str, key: str, *, of_node: bool) -> Any:
        """Return a part of a pod's placement rules. `key` is the label that it is about."""
        of_node = of_node or field in ("nodeSelector", "nodeAffinity", "tolerations")
        if isinstance(part, list):
            return [self._rule(each, field, key, of_node=of_node) for each in part]
        if isinstance(part, dict):
            if field in ("nodeSelector", "matchLabels"):
                return self._labels(part, of_node=of_node)
            key = part.get("key", "")
            return {name: self._rule(v, name, key, of_node=of_node) for name, v in part.items()}
        if not isinstance(part, str) or field in _ENUMS:
            return part
        if field in ("key", "topologyKey"):
            return self._key(part)
        return self._value(key, part, of_node=of_node)

    def _setting(self, key: str, text: str) -> str:
        """Return an annotation's value. Its key is one of ours, Kueue's or KAI's."""
        if key == keys.POLICY_PARAMETERS and (declared := read_declaration({key: text})):
            style = f"gangSchedulingStyle={declared.style} " if declared.style else ""
            return f"{style}placeholderTimeoutInSeconds={declared.timeout}"
        if _SETTING.fullmatch(text := text.strip()):
            return text
        if key in topology_requests.KEYS and text.startswith("["):
            with suppress(ValueError, TypeError, KeyError, AttributeError):
                levels = [
                    {"topology": self._key(each["topology"]), "size": int(each["size"])}
                    for each in orjson.loads(text)
                ]
                return orjson.dumps(levels).decode()
        return self._key(text)
