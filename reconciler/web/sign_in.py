"""Sign-in tokens, by which the API server vouches for a caller to the scheduler.

Send a token as `Authorization: Bearer TOKEN`. Through the API server's proxy, which drops that
header, send `X-Reconciler-Token: TOKEN`. Any token that the API server accepts will do. But the
port is plain HTTP, so prefer one of these, which open nothing else:

- `kubectl gang token` prints a *sign-in token* for anyone with a kubeconfig: a client certificate,
  an exec plug-in, OIDC or `--as`. The commands get one by themselves.
- A program with a service account uses a token with the audience `gang-reconciler`: a projected
  one, or `kubectl create token ACCOUNT --audience gang-reconciler`.

A certificate cannot be passed on to the scheduler, so a sign-in token is made like this:

1. The command asks who it is, as `kubectl auth whoami` does.
2. It requests a token of the ServiceAccount `yunikorn-sign-in`, which has no rights. The token's
   audiences are `gang-reconciler` and the caller's name, UID, groups and extras. The API server is
   not among them.
3. The ValidatingAdmissionPolicy `yunikorn-sign-in` refuses the request unless those are exactly the
   caller's.
4. The scheduler has the token reviewed, and asks what that user may do.

The names follow `settings.schedulerName`. The chart lets the members of `signIn.groups` request
that token, read the Lease and the ConfigMap `kube-public/yunikorn-sign-in`, and `get` the Service's
proxy. A token keeps the groups that its user had when it was made.

The scheduler believes a sign-in token only if the token is younger than the policy, and only while
the policy refuses a forgery that the scheduler tries itself. Never give that ServiceAccount a
right.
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
        """Return the fields that say whom a SubjectAccessReview is about."""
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
