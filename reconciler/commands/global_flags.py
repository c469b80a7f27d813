"""kubectl's global flags, which may come before the verb."""

from typing import Any

from typer.core import TyperGroup

from reconciler.garbage import tune_collector

_FLAGS = ("-n", "--namespace", "--context", "--kubeconfig", "--as", "--as-group")
_NEED_NO_CLUSTER = ("simulate", "validate")  # so an alias with --context serves for these too


class FlagsBeforeTheVerb(TyperGroup):
    """Hands those flags to the command. Of two that disagree the later wins, as in kubectl."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        tune_collector()  # now, since Typer imports pydantic to parse, and a command much more
        early, rest = list[str](), list(map(_without_short_equals, args))
        while rest and (rest[0].partition("=")[0] in _FLAGS or rest[0].startswith("-n")):
            length = 2 if rest[0] in _FLAGS else 1
            early, rest = early + rest[:length], rest[length:]
        if early and not rest and not ctx.resilient_parsing:
            ctx.fail(f"No command follows {' '.join(early)}.")
        if rest and rest[0] in self.commands and rest[0] not in _NEED_NO_CLUSTER:
            rest[1:1] = early
        return super().parse_args(ctx, rest)


def _without_short_equals(argument: str) -> str:
    """Return `-n=ml` as `-nml`. kubectl reads it as ml, and Click would read it as `=ml`."""
    flag, equals, value = argument.partition("=")
    return flag + value if equals and value and flag in ("-n", "-o", "-f", "-l") else argument
