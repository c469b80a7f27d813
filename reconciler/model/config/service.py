"""The ConfigMap keys beside the queue file.

`yunikorn-configs` overrides `yunikorn-defaults` key by key. A large value can be gzipped and put in
`binaryData`, as `queues.yaml.gz` for example. Lists of namespaces, users and groups are regular
expressions, separated by commas. A bad value under `log.` or `event.` gets a warning, and any other
is an error.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from reconciler.model.config.calendar import KEY as CALENDAR_KEY
from reconciler.model.config.findings import Findings, clip, quote
from reconciler.model.config.patterns import PatternError, Patterns
from reconciler.model.config.values import boolean, integer, one_of, positive_duration

POLICY_GROUP = "service.policyGroup"
"""The key of the queue file, without `.yaml`. The default is `queues`."""
_NO_PATTERNS = Patterns()
_KUBE_SYSTEM = Patterns.compile("^kube-system$")
_CONTROLLERS = Patterns.compile("^system:serviceaccount:kube-system:")


@dataclass(frozen=True, slots=True)
class Service:
    """The settings in the ConfigMap's keys. None means unset, and durations are in seconds."""

    cluster_id: str | None = None
    volume_bind_timeout: float | None = None
    disable_gang_scheduling: bool | None = None
    placeholder_image: str | None = None
    placeholder_run_as_user: int | None = None
    placeholder_run_as_group: int | None = None
    placeholder_fs_group: int | None = None
    log_level: str | None = None  # debug, info, warning, error or critical
    generate_unique_app_id: bool | None = None

    event_tracking_enabled: bool | None = None
    event_request_capacity: int | None = None
    event_ring_buffer_capacity: int | None = None
    event_max_streams: int | None = None
    event_max_streams_per_host: int | None = None
    event_rest_response_size: int | None = None

    process_namespaces: Patterns | None = None  # set but empty means every namespace
    bypass_namespaces: Patterns = _KUBE_SYSTEM
    label_namespaces: Patterns = _NO_PATTERNS  # empty means every namespace
    no_label_namespaces: Patterns = _NO_PATTERNS
    bypass_auth: bool = False
    trust_controllers: bool = True
    system_users: Patterns = _CONTROLLERS
    external_users: Patterns = _NO_PATTERNS
    external_groups: Patterns = _NO_PATTERNS

    pause_binding: bool = False
    pause_preemption: bool = False


def _patterns(text: str) -> Patterns:
    try:
        return Patterns.compile(*filter(None, map(str.strip, text.split(","))))
    except PatternError as error:
        raise ValueError(f"{quote(text)} is not a list of regular expressions: {error}") from error


def _identity(text: str) -> int | None:
    return integer(0, 2**31 - 1)(text) or None


def _image(text: str) -> str:
    if not re.fullmatch(r"[\w./:@+\[\]-]{1,512}", text, re.ASCII):
        raise ValueError(f"{quote(text)} is not an image name such as pause:3.10")
    return text


_capacity = integer(0, 2**32 - 1)
_LEVELS = {
    "debug": ("debug", "-1"),
    "info": ("info", "0"),
    "warning": ("warn", "warning", "1"),
    "error": ("error", "2"),
    "critical": ("dpanic", "panic", "fatal", "3", "4", "5"),
}
_level = one_of(
    {word: level for level, words in _LEVELS.items() for word in words}, "DEBUG, INFO, WARN, ERROR"
)
_FILTERING = "admissionController.filtering"
_ACCESS = "admissionController.accessControl"
_KEYS: dict[str, tuple[str, Callable[[str], Any]]] = {
    #: The cluster's name in the REST API.
    "service.clusterId": ("cluster_id", str),
    #: A duration that stands in for `RECONCILER_VOLUME_BIND_TIMEOUT_SECONDS`.
    "service.volumeBindTimeout": ("volume_bind_timeout", positive_duration),
    #: Stands in for `RECONCILER_DISABLE_GANGS`.
    "service.disableGangScheduling": ("disable_gang_scheduling", boolean),
    #: Stands in for `RECONCILER_PLACEHOLDER_IMAGE`.
    "service.placeholderImage": ("placeholder_image", _image),
    #: Stands in for `RECONCILER_PLACEHOLDER_RUN_AS_USER`.
    "service.placeholderRunAsUser": ("placeholder_run_as_user", _identity),
    #: Stands in for `RECONCILER_PLACEHOLDER_RUN_AS_GROUP`.
    "service.placeholderRunAsGroup": ("placeholder_run_as_group", _identity),
    #: Stands in for `RECONCILER_PLACEHOLDER_FS_GROUP`.
    "service.placeholderFsGroup": ("placeholder_fs_group", _identity),
    #: `DEBUG`, `INFO`, `WARN` or `ERROR`. Stands in for `RECONCILER_LOG_LEVEL`.
    "log.level": ("log_level", _level),
    #: With `false`, the REST API keeps no history of events.
    "event.trackingEnabled": ("event_tracking_enabled", boolean),
    #: Accepted, with no effect.
    "event.requestCapacity": ("event_request_capacity", _capacity),
    #: The same as `event.ringBufferCapacity`, as YuniKorn's manual spells it.
    "event.ringbufferCapacity": ("event_ring_buffer_capacity", _capacity),
    #: How many events each replica keeps for the REST API. The default is 100,000.
    "event.ringBufferCapacity": ("event_ring_buffer_capacity", _capacity),
    #: The most event streams that are open at once. The default is 100.
    "event.maxStreams": ("event_max_streams", _capacity),
    #: The most event streams that are open to one host name, or to one tenant. The default is 15.
    "event.maxStreamsPerHost": ("event_max_streams_per_host", _capacity),
    #: The most events in one reply.
    "event.RESTResponseSize": ("event_rest_response_size", _capacity),
    #: With `true`, a generated application id is for one pod, not for its whole namespace.
    f"{_FILTERING}.generateUniqueAppId": ("generate_unique_app_id", boolean),
    #: The namespaces whose pods the webhook routes to this scheduler. If it is set and empty, that
    #: is all of them.
    f"{_FILTERING}.processNamespaces": ("process_namespaces", _patterns),
    #: The namespaces whose pods are not routed. The default is `^kube-system$`.
    f"{_FILTERING}.bypassNamespaces": ("bypass_namespaces", _patterns),
    #: The routed namespaces whose pods get an application id. By default, all do.
    f"{_FILTERING}.labelNamespaces": ("label_namespaces", _patterns),
    #: The routed namespaces whose pods get no application id.
    f"{_FILTERING}.noLabelNamespaces": ("no_label_namespaces", _patterns),
    #: With `true`, anyone may set `user.info`, and the webhook does not write it.
    f"{_ACCESS}.bypassAuth": ("bypass_auth", boolean),
    #: With `false`, `systemUsers` does not apply.
    f"{_ACCESS}.trustControllers": ("trust_controllers", boolean),
    #: The controllers that may set `user.info`. The default is
    #: `^system:serviceaccount:kube-system:`.
    f"{_ACCESS}.systemUsers": ("system_users", _patterns),
    #: Other users who may set `user.info`, such as an Airflow that submits on behalf of people.
    f"{_ACCESS}.externalUsers": ("external_users", _patterns),
    #: The groups whose members may set `user.info`.
    f"{_ACCESS}.externalGroups": ("external_groups", _patterns),
    #: With `"true"`, no pod is bound.
    "reconciler.pauseBinding": ("pause_binding", boolean),
    #: With `"true"`, no pod is preempted, and none is requeued for a window or a recovery timeout.
    "reconciler.pausePreemption": ("pause_preemption", boolean),
}
_UNUSED = (
    "service.schedulingInterval",
    "service.dispatchTimeout",
    "service.eventChannelCapacity",
    "service.enableConfigHotRefresh",
    "service.nodeInstanceTypeNodeLabelKey",
    "service.instanceTypeNodeLabelKey",
    "kubernetes.qps",
    "kubernetes.burst",
    "health.checkInterval",
    "admissionController.webHook.amServiceName",
    "admissionController.webHook.schedulerServiceAddress",
    f"{_FILTERING}.defaultQueue",
)
_SUBSYSTEM_LEVEL = re.compile(r"log\..+\.level")


def read_service(data: Mapping[str, str], queues_key: str, findings: Findings) -> Service:
    values = {}
    for key, (attribute, parse) in _KEYS.items():
        text = data.get(key, "").strip()
        if not text and not (key in data and parse is _patterns):
            continue
        try:
            values[attribute] = parse(text)
        except ValueError as error:
            # YuniKorn runs on with a bad value in these, and so must a config brought from it.
            if key.startswith(("log.", "event.")):
                findings.warn(None, key, f"{error}, so it is ignored")
            else:
                findings.error(None, key, str(error))

    known = (*_KEYS, *_UNUSED, POLICY_GROUP, queues_key, CALENDAR_KEY)
    unused = []
    for key in sorted(data):
        if key in _UNUSED or _SUBSYSTEM_LEVEL.fullmatch(key):
            unused.append(clip(key))
        elif key not in known:
            findings.warn(
                None, clip(key), f"unknown key has no effect{findings.suggest(key, known)}"
            )
    if unused:
        findings.warn(None, "", f"these YuniKorn keys have no effect here: {', '.join(unused)}")
    return Service(**values)
