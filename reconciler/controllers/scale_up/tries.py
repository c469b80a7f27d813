"""The clock of a job's requests for nodes: when one is given up, and when the next is made."""

from collections.abc import Iterable

from reconciler.model.scale_up import AutoscalerVerdict, Tries
from reconciler.policy.backoff import backoff
from reconciler.scheduler.scale_up.demand import Buy

REFUSAL_SECONDS = 120.0  # an autoscaler may take back a refusal, as when it tries another group
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 10.0, 300.0
_LONGEST_REST = 6  # timeouts
_MOST_CHOICES = 12  # in one round


def verdict_among(
    verdicts: Iterable[AutoscalerVerdict | None], since: float
) -> AutoscalerVerdict | None:
    """Return a refusal since then, or else any verdict.

    The choice goes by text, not by time: each pod gets its own event, and each new quote is a write
    to every member.
    """
    recent = (each for each in verdicts if each and each.text and each.at >= since // 1)
    return min(recent, key=lambda each: (not each.refused, each.text), default=None)


def deadline(tries: Tries, buy: Buy, verdict: AutoscalerVerdict | None, timeout: float) -> float:
    """Return when to give a request up.

    Nodes that join push that back, but only if they join for every kind of pod that lacks any.
    """
    joined = min((each.last_node for each in buy.parts if each.lacking), default=None)
    progress = max(tries.since or 0, joined or max(each.last_node for each in buy.parts))
    return progress + (min(timeout, REFUSAL_SECONDS) if verdict and verdict.refused else timeout)


def given_up(tries: Tries, buy: Buy, cause: str, now: float) -> Tries:
    """Return the record with the pins that got no nodes struck off."""
    lacking = [each.pins for each in buy.parts if each.lacking] or buy.pins
    failed = [*tries.failed, *(dict(each) for each in {frozenset(p.items()) for p in lacking})]
    is_unproven = any(each.shunned for each in buy.parts)  # the last known choice says more
    pause = backoff(tries.failures + 1, _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
    return Tries(
        failed=failed if len(failed) < _MOST_CHOICES else [{}],
        wasted=tries.wasted or bool(buy.nodes),
        failures=tries.failures + 1,
        rounds=tries.rounds,
        resumes=round(now + pause, 3),
        cause=(is_unproven and tries.cause) or cause,
    )


def after_the_round(tries: Tries, timeout: float, now: float) -> Tries:
    """Return the record after every choice has failed.

    If that kept nodes idle, the work rests until they can have gone.
    """
    rounds = tries.rounds + tries.wasted
    rest = backoff(rounds, timeout, _LONGEST_REST * timeout) if tries.wasted else 0
    resumes = round(now + rest, 3)
    return Tries(failures=tries.failures, rounds=rounds, resumes=resumes, cause=tries.cause)


def withdrawn(tries: Tries) -> Tries:
    return tries.model_copy(update={"since": None, "pins": [], "atomic": False})
