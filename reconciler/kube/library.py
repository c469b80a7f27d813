"""The parts of kubernetes-asyncio that we use, imported without its generated models and APIs.

Its packages import all of those at once, which would make a command take half as long again.
So they put off their `__init__` until someone asks for a name that only it defines.
"""
# ruff: noqa: E402

import sys
from importlib.util import find_spec, module_from_spec

__all__ = ["ApiClient", "Configuration", "exec_provider", "incluster_config", "kube_config"]


def _defer(name: str) -> object:
    def load(attribute: str) -> object:
        del package.__getattr__
        loader.exec_module(package)
        return getattr(package, attribute)

    if name not in sys.modules and (spec := find_spec(name)) and (found := spec.loader):
        package, loader = sys.modules.setdefault(name, module_from_spec(spec)), found
        vars(package)["__getattr__"] = load
    return sys.modules[name]


_defer("urllib3")  # which the library imports for one helper that we never call
_defer("dateutil.tz")  # and this for the dates in its models
_root, _client = _defer("kubernetes_asyncio"), _defer("kubernetes_asyncio.client")
vars(_root)["client"], vars(_client)["models"] = _client, _defer("kubernetes_asyncio.client.models")

# In this order, each module finds in `client` the names that it imports from there.
import kubernetes_asyncio.client.rest  # noqa: F401
from kubernetes_asyncio.client.api_client import ApiClient
from kubernetes_asyncio.client.configuration import Configuration

vars(_client).update(ApiClient=ApiClient, Configuration=Configuration)

from kubernetes_asyncio.config import exec_provider, incluster_config, kube_config
