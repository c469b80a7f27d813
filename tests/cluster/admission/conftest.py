import json

import pytest

from reconciler.sandbox.errors import SandboxError
from tests.support.manifests import manifest


class Tenant:
    """Someone who may do anything in the test's namespace, through kubectl."""

    def __init__(self, cluster, name):
        self._cluster, self._identity = cluster, (f"--as={name}", "--as-group=tenants")

    async def kubectl(self, *arguments, stdin=None):
        return await self._cluster.kubectl(*self._identity, *arguments, stdin=stdin)

    async def apply(self, *objects):
        listed = {"apiVersion": "v1", "kind": "List", "items": objects}
        arguments = ("apply", "--validate=false", "--output=json", "--filename=-")
        stored = json.loads(await self.kubectl(*arguments, stdin=json.dumps(listed)))
        return stored.get("items", stored)

    async def refusal(self, *objects):
        with pytest.raises(SandboxError) as failure:
            await self.apply(*objects)
        return str(failure.value)


@pytest.fixture
async def ana(cluster):
    rbac = "rbac.authorization.k8s.io"
    role = {"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"}
    subjects = [{"apiGroup": rbac, "kind": "Group", "name": "tenants"}]
    await cluster.create(
        manifest(f"{rbac}/v1", "RoleBinding", "tenants", roleRef=role, subjects=subjects)
    )
    return Tenant(cluster, "ana")


@pytest.fixture
def bob(cluster, ana):
    return Tenant(cluster, "bob")
