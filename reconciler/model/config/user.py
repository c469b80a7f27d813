"""The submitting user, from the annotation that the webhook stamps on pods."""

from dataclasses import dataclass

import orjson

USER_INFO = "yunikorn.apache.org/user.info"
_EXAMPLE = '{"user": "ana", "groups": ["ml"]}'


class UserInfoError(ValueError):
    """The annotation does not name a user."""


@dataclass(frozen=True, slots=True)
class User:
    name: str
    groups: tuple[str, ...]


NOBODY = User("nobody", ("nobody",))


def parse_user_info(text: str) -> User:
    """Return the user that the annotation names.

    Raises UserInfoError. As in YuniKorn, fields match in any case, and a user with no group gets
    one of its name.
    """
    try:
        decoded = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise UserInfoError(
            f"{USER_INFO} is not JSON such as {_EXAMPLE}: {error.msg} at character {error.pos + 1}"
        ) from error
    if not isinstance(decoded, dict):
        raise UserInfoError(f"{USER_INFO} must be a JSON object such as {_EXAMPLE}")
    fields = {key.lower(): value for key, value in decoded.items()}
    name, groups = fields.get("user"), fields.get("groups")
    if not isinstance(name, str) or not name:
        raise UserInfoError(f'{USER_INFO}: "user" must be a non-empty string, as in {_EXAMPLE}')
    if groups is None:
        groups = []
    if not isinstance(groups, list) or not all(isinstance(group, str) for group in groups):
        raise UserInfoError(f'{USER_INFO}: "groups" must be a list of strings, as in {_EXAMPLE}')
    return User(name, tuple(groups) or (name,))
