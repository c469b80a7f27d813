"""Whose pod it is: the caller's, unless the caller is trusted to name someone else.

A workload that is older than the webhooks, or than its namespace's opt-in, has no user. Its pods
run as the controller that makes them.
"""

import orjson

from reconciler.model import keys
from reconciler.model.config.findings import quote
from reconciler.model.config.service import Service
from reconciler.model.config.user import UserInfoError, parse_user_info
from reconciler.model.trust import CONTROLLER_MANAGER
from reconciler.policy.webhooks.review import Caller, Denied
from reconciler.policy.webhooks.templates import PodTemplate


def stamp(template: PodTemplate, caller: Caller, service: Service, *, copied: bool) -> list[str]:
    """Have the template name a user that the caller may speak for. Returns warnings."""
    if service.bypass_auth:
        return []
    warnings = []
    if text := template.annotations.get(keys.USER_INFO):
        try:
            named = parse_user_info(text)
        except UserInfoError as error:
            raise Denied(str(error)) from error
        if _is_trusted(caller, service):
            return []
        if named.name != caller.username and not copied:
            raise Denied(
                f"{keys.USER_INFO} names {quote(named.name)}, and you are "
                f"{quote(caller.username)}. Remove the annotation, or ask to be listed in "
                "admissionController.accessControl.externalUsers or externalGroups"
            )
        if named.name != caller.username or set(named.groups) - {*caller.groups, named.name}:
            warnings.append(f"{keys.USER_INFO} is replaced by your own name and groups")
    template.annotations[keys.USER_INFO] = _user_info(caller)
    return warnings


def stamp_creator(workload: PodTemplate, caller: Caller, service: Service) -> None:
    """Record a new workload's creator. Only a trusted caller may name someone else."""
    named_creator = workload.annotations.get(keys.CREATOR)
    if named_creator and _is_trusted(caller, service):
        try:
            parse_user_info(named_creator)
        except UserInfoError as error:
            raise Denied(str(error).replace(keys.USER_INFO, keys.CREATOR)) from error
    elif not service.bypass_auth:
        workload.annotations[keys.CREATOR] = _user_info(caller)


def _user_info(caller: Caller) -> str:
    return orjson.dumps({"user": caller.username, "groups": caller.groups}).decode()


def _is_trusted(caller: Caller, service: Service) -> bool:
    name = caller.username
    is_controller = name == CONTROLLER_MANAGER or service.system_users.matches(name)
    return (
        (is_controller and service.trust_controllers)
        or service.external_users.matches(name)
        or any(map(service.external_groups.matches, caller.groups))
    )
