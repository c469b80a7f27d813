"""The operators' CRDs, cut down to the fields that concern a scheduler.

They are structural, so the API server checks types, fills in defaults and drops what they lack.
"""

from contextlib import asynccontextmanager, suppress

import anyio

from reconciler.kube.connection import connect
from reconciler.kube.errors import Refused
from reconciler.kube.kinds import Kind
from tests.support.manifests import manifest
from tests.support.operators import COSCHEDULING, JOBSET, LWS, TRAINING_JOBS, VOLCANO

CRDS = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
_TEXT, _FLAG = {"type": "string"}, {"type": "boolean"}
_COUNT, _TIME = {"type": "integer", "format": "int32"}, {"type": "string", "format": "date-time"}
_ANY = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def _fields(*required, **properties):
    return {"type": "object", "required": list(required), "properties": properties}


def _map(values):
    return {"type": "object", "additionalProperties": values}


def _list(items):
    return {"type": "array", "items": items}


def _one_of(*texts):
    return _TEXT | {"enum": list(texts)}


def _crd(api_version, kind, spec, status=_ANY, *, status_subresource=True):
    (group, version), plural = api_version.split("/"), f"{kind.lower()}s"
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": _fields(spec=spec, status=status)},
        "subresources": {"status": {}} if status_subresource else {},
    }
    names = {"kind": kind, "plural": plural}
    spec = {"group": group, "scope": "Namespaced", "names": names, "versions": [served]}
    return manifest(CRDS.api_version, CRDS.name, f"{plural}.{group}", spec=spec)


def schemaless(api_version, kind):
    """A CRD that takes any spec."""
    made = _crd(api_version, kind, _ANY)
    made["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved"}  # for *.k8s.io
    return made


_ONE = _COUNT | {"default": 1}
_RESOURCES = _map({"x-kubernetes-int-or-string": True})
_TALLY = dict.fromkeys(("running", "succeeded", "failed"), _COUNT)
_REPLICAS = _map(_fields(replicas=_COUNT, restartPolicy=_TEXT, template=_ANY))
_RUN_POLICY = _fields(suspend=_FLAG, schedulingPolicy=_fields(minAvailable=_COUNT, queue=_TEXT))
_TRAINER = "trainer.kubeflow.org/v1alpha1"
_JOBSET_SPEC = _fields(
    startupPolicy=_fields(startupPolicyOrder=_one_of("AnyOrder", "InOrder")),
    replicatedJobs=_list(
        _fields(
            "name",
            "template",
            name=_TEXT,
            replicas=_ONE,
            template=_ANY,
            dependsOn=_list(_fields(name=_TEXT, status=_one_of("Ready", "Complete"))),
        )
    ),
)

_POD_SET = _fields("count", "podTemplateRef", count=_COUNT, podTemplateRef=_fields(name=_TEXT))
PROVISIONING_REQUEST = _crd(
    "autoscaling.x-k8s.io/v1",
    "ProvisioningRequest",
    _fields(
        "podSets", "provisioningClassName", podSets=_list(_POD_SET), provisioningClassName=_TEXT
    ),
)
VOLCANO_GROUP = _crd(
    VOLCANO,
    "PodGroup",
    _fields(
        minMember=_COUNT,
        minTaskMember=_map(_COUNT),
        minResources=_RESOURCES,
        queue=_TEXT | {"default": "default"},
        priorityClassName=_TEXT,
        networkTopology=_fields(
            mode=_one_of("hard", "soft") | {"default": "hard"},
            highestTierAllowed=_COUNT,
            highestTierName=_TEXT,
        ),
        subGroupPolicy=_list(_ANY),
    ),
    _fields(
        phase=_one_of("Pending", "Inqueue", "Running", "Unknown", "Completed"),
        conditions=_list(
            _fields(type=_TEXT, status=_TEXT, reason=_TEXT, message=_TEXT, lastTransitionTime=_TIME)
        ),
        **_TALLY,
    ),
    status_subresource=False,
)
COSCHEDULING_GROUP = _crd(
    COSCHEDULING,
    "PodGroup",
    _fields(minMember=_COUNT, minResources=_RESOURCES, scheduleTimeoutSeconds=_COUNT),
    _fields(phase=_one_of("Pending", "Scheduling", "Running", "Finished", "Failed"), **_TALLY),
)
ALL = (
    VOLCANO_GROUP,
    COSCHEDULING_GROUP,
    _crd(JOBSET, "JobSet", _JOBSET_SPEC),
    _crd(
        LWS,
        "LeaderWorkerSet",
        _fields(
            "leaderWorkerTemplate",
            replicas=_ONE,
            startupPolicy=_one_of("LeaderCreated", "LeaderReady") | {"default": "LeaderCreated"},
            leaderWorkerTemplate=_fields(
                "workerTemplate", size=_ONE, leaderTemplate=_ANY, workerTemplate=_ANY
            ),
        ),
    ),
    *(
        _crd(
            "kubeflow.org/v1",
            kind,
            _fields(field, runPolicy=_RUN_POLICY, elasticPolicy=_ANY, **{field: _REPLICAS}),
        )
        for kind, (field, _) in TRAINING_JOBS.items()
    ),
    _crd(
        "kubeflow.org/v2beta1",
        "MPIJob",
        _fields(
            "mpiReplicaSpecs",
            mpiReplicaSpecs=_REPLICAS,
            runPolicy=_RUN_POLICY,
            launcherCreationPolicy=_TEXT | {"default": "AtStartup"},
        ),
    ),
    _crd(_TRAINER, "TrainingRuntime", _fields(mlPolicy=_ANY, template=_fields(spec=_JOBSET_SPEC))),
    _crd(
        _TRAINER,
        "TrainJob",
        _fields(
            "runtimeRef",
            runtimeRef=_fields("name", name=_TEXT, kind=_TEXT),
            trainer=_fields(numNodes=_COUNT),
        ),
    ),
    _crd(
        "ray.io/v1",
        "RayCluster",
        _fields(
            "headGroupSpec",
            enableInTreeAutoscaling=_FLAG,
            headGroupSpec=_fields("template", template=_ANY, rayStartParams=_map(_TEXT)),
            workerGroupSpecs=_list(
                _fields(
                    "groupName",
                    "template",
                    groupName=_TEXT,
                    template=_ANY,
                    rayStartParams=_map(_TEXT),
                    replicas=_COUNT | {"default": 0},
                    minReplicas=_COUNT | {"default": 0},
                    maxReplicas=_COUNT | {"default": 2**31 - 1},
                    numOfHosts=_ONE,
                    suspend=_FLAG,
                )
            ),
        ),
    ),
)


@asynccontextmanager
async def installer(plane):
    """Gives a function that installs CRDs, which are gone again on exit.

    Enter it before the test's cluster: their objects take their pods with them.
    """
    async with connect(plane.kubeconfig) as connection, connection.client() as api:
        installed = []

        async def is_served(definition):
            spec = definition["spec"]
            with suppress(Refused):
                served = await api.get(f"/apis/{spec['group']}/{spec['versions'][0]['name']}")
                return any(each["name"] == spec["names"]["plural"] for each in served["resources"])
            return False

        async def until_served(definitions, wanted):
            with anyio.fail_after(60):
                for each in definitions:
                    while await is_served(each) != wanted:  # noqa: ASYNC110
                        await anyio.sleep(0.05)

        async def install(*definitions):
            installed.extend([await api.create(CRDS.path(), each) for each in definitions])
            await until_served(definitions, True)

        try:
            yield install
        finally:
            for each in installed:
                with suppress(Refused):  # the test has deleted it
                    await api.delete(CRDS.path(name=each["metadata"]["name"]))
            await until_served(installed, False)
