"""What a test can see of its cluster, read from live copies without a request."""

from reconciler.kube import kinds
from reconciler.sandbox.objects import annotations_of, labels_of, name_of, version_of
from tests.support.devices import results_of
from tests.support.manifests import APP_ID, PLACEHOLDER, TASK_GROUP_NAME


class Absent(LookupError):
    """No such object. To `until` it means not yet; anywhere else it fails the test."""


class View:
    """Wherever a pod is asked for, give its name, `namespace/name`, or the pod itself."""

    def __init__(self, recorder, namespace):
        self.namespace = namespace
        self._recorder = recorder

    @property
    def history(self):
        """Every change so far, in order: (kind name, "put" or "drop", object).

        A watch that had to list again, as after a restart of the API server, skips some.
        """
        return self._recorder.history

    def pod(self, pod):
        return self._find(kinds.PODS, *self._locate(pod))

    def node(self, name):
        return self._find(kinds.NODES, None, name)

    def claim(self, claim):
        return self._find(kinds.CLAIMS, *self._locate(claim))

    def volume(self, name):
        return self._find(kinds.VOLUMES, None, name)

    def resource_claim(self, claim):
        return self._find(kinds.RESOURCE_CLAIMS, *self._locate(claim))

    def resource_claims_of(self, pod):
        """Those that it names, and those that have been made for it so far."""
        pod = self.pod(pod)
        # In the order of the spec, since the claim controller lists them in any order.
        made = {each["name"]: each for each in pod["status"].get("resourceClaimStatuses", ())}
        entries = (
            *(made.get(each["name"], each) for each in pod["spec"].get("resourceClaims", ())),
            pod["status"].get("extendedResourceClaimStatus", {}),
        )
        names = filter(None, (each.get("resourceClaimName") for each in entries))
        return [self.resource_claim(f"{pod['metadata']['namespace']}/{name}") for name in names]

    def devices_of(self, pod=None):
        """What is allocated to the pod's claims, or to all claims, each as POOL/DEVICE."""
        claims = self.resource_claims_of(pod) if pod else self.all(kinds.RESOURCE_CLAIMS)
        return sorted(name for claim in claims for name in _devices_of(claim))

    def all(self, kind):
        """Every event, or every object of a kind that history.py records."""
        return sorted(self._recorder.objects[kind], key=name_of)

    def pods(self, app=None, *, group=None, phase=None):
        """The pods that are not placeholders, of one application, task group or phase if given."""
        return [
            pod
            for pod in self._in_group(group)
            if not _is_placeholder(pod)
            and app in (None, labels_of(pod).get(APP_ID))
            and phase in (None, pod["status"]["phase"])
        ]

    def bound(self, app=None, *, group=None):
        return [pod for pod in self.pods(app, group=group) if pod["spec"].get("nodeName")]

    def running(self, app=None, *, group=None):
        return self.pods(app, group=group, phase="Running")

    def placeholders(self, group=None, *, bound=None):
        return [
            pod
            for pod in self._in_group(group)
            if _is_placeholder(pod) and bound in (None, "nodeName" in pod["spec"])
        ]

    def exists(self, pod):
        namespace, name = self._locate(pod)
        return self._recorder.objects[kinds.PODS].get(name, namespace) is not None

    def node_of(self, pod):
        return self.pod(pod)["spec"].get("nodeName")

    def phase_of(self, pod):
        return self.pod(pod)["status"]["phase"]

    def condition(self, pod, kind="PodScheduled"):
        """The pod's condition of this type; empty if it has none."""
        conditions = self.pod(pod)["status"].get("conditions", ())
        return next((each for each in conditions if each["type"] == kind), {})

    def why_pending(self, pod):
        """The message of PodScheduled=False; empty until there is one."""
        condition = self.condition(pod)
        return condition.get("message", "") if condition.get("status") == "False" else ""

    def events(self, about=None, *, reason=None, action=None, type=None):
        """Events in the order of their last write, about one pod or other object if given."""
        wanted = {"reason": reason, "action": action, "type": type}
        subject = about and self._locate(about)
        return [
            event
            for event in sorted(self._recorder.objects[kinds.EVENTS], key=version_of)
            if subject in (None, self._subject_of(event))
            and all(value in (None, event.get(field)) for field, value in wanted.items())
        ]

    def describe(self, limit=60):
        """The cluster as text, for a test that failed."""
        sections = {
            "Nodes": [
                f"{name_of(node)}  {node['status'].get('allocatable')}  {node['spec'] or ''}"
                for node in self.all(kinds.NODES)
            ],
            "Pods": [self._describe_pod(pod) for pod in self.all(kinds.PODS)],
            "Claims": [
                f"{name_of(claim)}  {claim.get('status', {}).get('phase')}  {annotations_of(claim)}"
                for claim in self.all(kinds.CLAIMS)
            ],
            "ResourceClaims": [
                f"{name_of(claim)}  {_devices_of(claim)}  reserved for "
                f"{[each['name'] for each in claim.get('status', {}).get('reservedFor', ())]}"
                for claim in self.all(kinds.RESOURCE_CLAIMS)
            ],
            "Events": [
                f"{event.get('type')}  {event.get('reason')}  {self._subject_of(event)[1]}: "
                f"{event.get('note')}"
                for event in self.events()
            ],
        }
        return "\n".join(
            "\n  ".join([f"{title} ({len(lines)}):", *lines[-limit:]])
            for title, lines in sections.items()
        )

    def _describe_pod(self, pod):
        status, scheduled = pod["status"], self.condition(pod)
        parts = (
            f"{pod['metadata']['namespace']}/{name_of(pod)}",
            _is_placeholder(pod) and "(placeholder)",
            f"node={self.node_of(pod)}",
            status["phase"],
            "deletionTimestamp" in pod["metadata"] and "terminating",
            status.get("reason"),
            status.get("message"),
            scheduled and f"PodScheduled={scheduled['status']}",
            scheduled.get("reason"),
            scheduled.get("message"),
        )
        return "  ".join(filter(None, parts))

    def _in_group(self, group):
        return [
            pod
            for pod in self.all(kinds.PODS)
            if group in (None, annotations_of(pod).get(TASK_GROUP_NAME))
        ]

    def _locate(self, thing):
        if isinstance(thing, str):
            namespace, _, name = thing.rpartition("/")
            return namespace or self.namespace, name
        return thing["metadata"].get("namespace", self.namespace), name_of(thing)

    def _find(self, kind, namespace, name):
        if found := self._recorder.objects[kind].get(name, namespace):
            return found
        raise Absent(f"there is no {kind.name} {name}")

    def _subject_of(self, event):
        regarding = event.get("regarding", {})
        return regarding.get("namespace", self.namespace), regarding.get("name")


def _devices_of(claim):
    return [f"{each['pool']}/{each['device']}" for each in results_of(claim)]


def _is_placeholder(pod):
    return labels_of(pod).get(PLACEHOLDER) == "true"
