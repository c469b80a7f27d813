"""Sign-in tokens, by which the API server tells the scheduler who a caller is.

Any user may ask for a token of one ServiceAccount that has no rights. An admission policy
(helm/templates/sign-in.yaml) lets that through only if the token's audiences spell out the user
who asks. So it works for every kind of credential and for impersonation, and since the API server
is not among those audiences, the token opens nothing else.

An aggregated API would also serve client certificates, but while it is down no namespace in the
cluster can be deleted. Our webhook cannot vouch for a caller either, since anyone who reaches its
port can send it a made-up review.
"""

from collections.abc import Iterable
from typing import NamedTuple

from reconciler.kube.api import Api
from reconciler.kube.kinds import Kind
from reconciler.model.json import Json

AUDIENCE = "gang-reconciler"
SHORTEST_SECONDS = 600  # that the API server grants
LONGEST_SECONDS = 8 * 3600  # that the policy does
_ACCOUNTS = Kind("v1", "ServiceAccount", "serviceaccounts")
_WHO_AM_I = Kind("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews")


class Identity(NamedTuple):
    """Kubernetes' UserInfo, in a form that can be the key of a cache."""

    name: str
    uid: str = ""
    groups: tuple[str, ...] = ()
    extra: tuple[tuple[str, str], ...] = ()  # a key comes once for each of its values

    @classmethod
    def from_user_info(cls, user: Json) -> "Identity":
        extra = ((key, each) for key, values in user.get("extra", {}).items() for each in values)
        groups = tuple(user.get("groups", ()))
        return cls(user["username"], user.get("uid", ""), groups, tuple(extra))

    @classmethod
    def from_audiences(cls, audiences: Iterable[str]) -> "Identity":
        said: dict[str, list[str]] = {"user": [], "uid": [], "group": [], "extra": []}
        for audience in audiences:
            field, _, value = audience.removeprefix(f"{AUDIENCE}:").partition(":")
            said.setdefault(field, []).append(value)
        extra = tuple(each.partition(" ")[::2] for each in said["extra"])
        return cls("".join(said["user"]), "".join(said["uid"]), tuple(said["group"]), extra)

    @property
    def audiences(self) -> list[str]:
        fields = [f"user:{self.name}", f"uid:{self.uid}"]
        fields += (f"group:{group}" for group in self.groups)
        fields += (f"extra:{key} {value}" for key, value in self.extra)
        return [AUDIENCE, *(f"{AUDIENCE}:{field}" for field in fields)]

    @property
    def as_subject(self) -> Json:
        """The fields that say whom a SubjectAccessReview is about."""
        extra: dict[str, list[str]] = {}
        for key, value in self.extra:
            extra.setdefault(key, []).append(value)
        return {"user": self.name, "uid": self.uid, "groups": self.groups, "extra": extra}


def sign_in_name(scheduler_name: str) -> str:
    """Return the name of the account, of its policy, and of the ConfigMap in kube-public."""
    return f"{scheduler_name}-sign-in"


async def who_am_i(api: Api) -> Json:
    """Return the caller's UserInfo, as `kubectl auth whoami` does. Nothing is stored."""
    user: Json = (await api.create(_WHO_AM_I.path(), {}))["status"]["userInfo"]
    return user


async def request_token(
    api: Api, namespace: str, scheduler_name: str, identity: Identity, seconds: int
) -> str:
    path = _ACCOUNTS.path(namespace, sign_in_name(scheduler_name), "token")
    spec = {"audiences": identity.audiences, "expirationSeconds": seconds}
    token: str = (await api.create(path, {"spec": spec}))["status"]["token"]
    return token
