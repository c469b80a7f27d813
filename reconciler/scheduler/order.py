"""Who goes first. No other module compares two requests.

The rules, of which the first that tells two requests apart decides:

1. The tier: DaemonSet pods, gangs that have begun, preemptors, replacements, jobs moved to the top.
2. A start that is promised on a queue's unused guarantee.
3. Priority, as the queues' offsets and fences make it where the two paths part.
4. Any other promised start, and then work that others would lie idle for.
5. Between queues or users, who is under a guarantee and who has used less.
6. Age.

A queue under its guarantee is served before any pod's priority, and may take what is reserved for
a queue that is not.

Each grant changes rule 5. The backlog's tree follows that at once, through `new_backlog`.
Reservations need an order that stands still, so `position` takes it from the last review.
"""

from collections.abc import Container, Iterable
from functools import partial

from reconciler.scheduler.flavors import models_of
from reconciler.scheduler.guarantees import application_share, is_under_guarantee, share
from reconciler.state.backlog import Ask, Backlog, Branch, EquivalenceClass, Promise, SortKeys, Tier
from reconciler.state.cache import Cache
from reconciler.state.commitments import Holder
from reconciler.state.leader import LeaderState
from reconciler.state.queues import Front, Queue
from reconciler.state.ranking import SortKey

_RESERVED, _QUEUED = Tier.RESERVED, Tier.QUEUED  # to look a member up takes as long as a comparison
_INT32 = 2**31
_EARLIER = 2**64  # than any resourceVersion


def position(ask: Ask, *, with_promise: bool = True) -> SortKey:
    """Return the key of a request in the one total order. The least goes first."""
    if ask.tier < _RESERVED:
        return ask.tier, -ask.topped, ask.app.submitted, *ask.lead.age_order
    return _among_queued(ask, with_promise)


def goes_before(holder: Ask, ask: Ask, own: SortKey = ()) -> bool:
    """Return whether the holder of a reservation goes before another request.

    That is by position, but age alone takes no queued request past another queue's holder.
    Otherwise a queue with a long backlog would keep all others from their share.
    """
    if holder.tier < _RESERVED <= ask.tier:  # the quick answer, since preemptors come in crowds
        return True
    if ask.tier is _QUEUED and not (_take_turns(ask, holder) or outranks(ask, holder)):
        return True
    return reserves_before(holder, ask, own)


def reserves_before(holder: Ask, ask: Ask, own: SortKey = ()) -> bool:
    """Return whether a request has to reserve beside the holder, and not in its place.

    A promise keeps the holder's own nodes, against preemptors too, and gives it nobody else's. Work
    that outranks the holder ends the promise first. A caller with many holders passes the request's
    `own` position without its promise.
    """
    if holder.promise and ask.own_tier >= _RESERVED:
        return True
    return position(holder) < (own or position(ask, with_promise=False))


def keeps_from(holder: Holder, ask: Ask) -> bool:
    """Return whether a holder that is no waiting request goes before this one."""
    if ask.tier < holder.tier or ask.priority > holder.priority:
        return False
    if holder.queues and holder.is_for(ask.app.account.queue):
        return False
    queues = ask.app.account.queue.lineage() if holder.yields_to_guarantees else ()
    return not any(is_under_guarantee(each, ask.requests) for each in queues)


def is_earlier_in_leaf(holder: Ask, ask: Ask) -> bool:
    """Return whether the holder is in the ask's leaf, and goes first unless the ask preempts."""
    ordinary = holder.tier >= Tier.RESERVED and ask.own_tier >= Tier.RESERVED
    same_leaf = holder.app.account.queue is ask.app.account.queue
    return ordinary and same_leaf and position(holder) < _among_queued(ask, with_promise=False)


def was_promised_after(holder: Ask | Holder, ask: Ask) -> bool:
    """Return whether both are promised, and the holder's start allows for the ask's quota."""
    if not (ask.promise and isinstance(holder, Ask) and holder.promise):
        return False
    return position(ask, with_promise=False) < position(holder, with_promise=False)


def outranks(one: Ask, other: Ask) -> bool:
    """Return whether the first has the higher priority where their queues' paths part."""
    mine, theirs = one.app.account.queue, other.app.account.queue
    if mine.is_plain and theirs.is_plain:
        return one.priority > other.priority
    my_side, their_side, shared = sides(mine, theirs)
    return shared.spec.properties.sort_by_priority and (
        _priority_above(my_side, one.priority) > _priority_above(their_side, other.priority)
    )


def sides(one: Queue, other: Queue) -> tuple[list[Queue], list[Queue], Queue]:
    """Return each leaf's queues below the point where the two paths part, and that queue."""
    mine, theirs = list(one.lineage()), list(other.lineage())
    shared = mine[-1]
    while mine and theirs and mine[-1] is theirs[-1]:
        shared = mine.pop()
        theirs.pop()
    return mine, theirs, shared


def by_past_usage(one: Ask, other: Ask) -> bool:
    """Return whether past usage decides between their queues or users."""
    return bool(one.app.account.decayed_usages) and one.app.account.is_rival_of(other.app.account)


def review_fronts(queues: Iterable[Queue], waiting: Iterable[Ask]) -> None:
    """Note on each queue that has an order of its own which request is first in it.

    To other queues all its work has that request's age. If each request kept its own age, three
    requests could go before one another in a circle.
    """
    below: dict[Queue, list[Ask]] = {queue: [] for queue in queues if _has_own_order(queue)}
    for ask in waiting if below else ():
        for queue in below.keys() & ask.app.account.queue.lineage():
            below[queue].append(ask)
    for queue in sorted(below, key=lambda each: -each.path.count(".")):
        # Work that cannot start must not lend its age to the rest for ever.
        if asks := [each for each in below[queue] if not each.in_vain] or below[queue]:
            first = min(asks, key=lambda each: _key(queue, *_seen_from(queue, each)))
            queue.front = Front(_seen_from(queue, first)[0], age(first))


def age(ask: Ask) -> SortKey:
    """Return the age of the ask's first pod, not of its application, which may never end."""
    since = min(ask.lead.created, ask.requeued_age) + ask.size_penalty
    # A new leader cannot tell which pod of one second came first, but for who had reserved.
    return since, ask.lead.sequence - _EARLIER * ask.restored


def in_leaf(ask: Ask) -> SortKey:
    """Return the key of a queued request among those of its leaf, or of its user there."""
    leaf = ask.app.account.queue
    first = application_share(ask.app.usage, leaf) if leaf.spec.properties.fair else ask.order[0]
    return _key(leaf, ask.priority, (first, *ask.order))


def starts_before(ahead: Ask, ask: Ask) -> bool:
    """Return whether a request that is ahead of the queues would start before another."""
    return goes_before(ahead, ask) if ask.tier is Tier.QUEUED else position(ahead) < position(ask)


def trial_key(ask: Ask) -> SortKey:
    """Return the key by which the ask is tried: in its leaf, or ahead of the queues."""
    return in_leaf(ask) if ask.tier is Tier.QUEUED else position(ask)


def with_usage(among: Queue | None, ask: Ask, usage: SortKey) -> SortKey:
    """Return the ask's key among a queue's children or users, if its own had that usage."""
    by_priority = among is None or among.spec.properties.sort_by_priority
    return -ask.priority * by_priority, *usage, *ask.order


def next_to_try(state: LeaderState) -> EquivalenceClass | None:
    """Return the class to try next. Behind a reservation in its leaf, the shortest goes first."""
    backlog = state.backlog
    ahead, branch = backlog.first_ahead(), backlog.first_branch(state.cache.apps.tree.root)
    queued = branch.first_class if branch else None
    if not (branch and queued) or (ahead and goes_before(ahead.head, queued.head)):
        return ahead
    short = branch.shortest.first
    if short and short is not queued and not outranks(queued.head, short.head):
        return short if _is_behind_a_holder(state, queued.head) else queued
    return queued


def overtaker_of(backlog: Backlog, eq_class: EquivalenceClass) -> EquivalenceClass | None:
    """Return the queued class in a holder's own leaf that goes before the holder, or None."""
    branch = backlog.first_branch(eq_class.queue) if eq_class.tier is Tier.RESERVED else None
    first = branch.first_class if branch else None
    return first if first and not goes_before(eq_class.head, first.head) else None


def new_backlog(cache: Cache) -> Backlog:
    keys = SortKeys(
        lambda eq_class: trial_key(eq_class.head), partial(rank_branch, cache), _for_backfill
    )
    ours = ((uid, pod.work) for uid, pod in cache.pods.items())
    return Backlog(keys, {uid for uid, work in ours if work and (work.reserved or work.preempting)})


def rank_branch(cache: Cache, branch: Branch) -> SortKey:
    """Return the branch's key among its siblings, and set its priority and age."""
    queue, first, shares = branch.queue, branch.entries.first, cache.apps.shares
    assert first is not None
    if isinstance(first, EquivalenceClass):
        branch.priority, branch.age = first.head.priority, first.head.order
    else:
        branch.priority, branch.age = first.priority, first.age
        if first.queue.spec.guaranteed and queue.spec.properties.sort_by_priority:
            # That child may be first for its guarantee, which must not hide a sibling's priority.
            branch.priority = max(e.priority for e in branch.entries if isinstance(e, Branch))
    if branch.user and (decayed_usage := branch.user.decayed_usage):
        return _key(queue, branch.priority, (shares.level(decayed_usage, cache.now), *branch.age))
    branch.priority = _offset(queue, branch.priority)
    models, decayed_usage = _models_next(cache, branch), queue.quota.decayed_usage
    served = not is_under_guarantee(queue, models=models)
    used = (
        shares.level(decayed_usage, cache.now)
        if served and decayed_usage
        else share(cache.nodes, queue, models)
    )
    if queue.parent is None or queue.parent.spec.properties.sort_by_priority:
        return served or _is_outranked(queue), -branch.priority, served, used, *branch.age
    return served, used, -branch.priority, *branch.age


def goes_by_priority_and_usage(leaf: Queue) -> bool:
    """Return whether past usage and its highest priority alone rank the leaf among siblings."""
    own = leaf.spec.properties
    return (
        not (leaf.spec.guaranteed or own.priority_offset or own.priority_fence)
        and own.sort_by_priority
        and leaf.parent is not None
        and leaf.parent.spec.properties.sort_by_priority
    )


def _among_queued(ask: Ask, with_promise: bool) -> SortKey:
    account, priority, rest = ask.app.account, ask.priority, age(ask)
    urgent = ask.unblocks_parent or ask.overdue
    if not account.queue.is_plain:
        # A lone driver's usage would keep its own executor waiting for ever.
        urgent |= bool(account.decayed_usages) and ask.has_driver and ask.app.usage.get("pods") == 1
        *_, root = account.queue.lineage()
        priority, rest = _seen_from(root, ask)
        if not root.spec.properties.sort_by_priority:
            priority, rest = 0, _key(root, priority, rest)
    promised = with_promise and ask.promise
    owed = promised and ask.promise is Promise.BY_GUARANTEE
    return _RESERVED, not owed, -priority, not promised, not urgent, *rest


def _seen_from(above: Queue, ask: Ask) -> tuple[int, SortKey]:
    """Return the priority that a queue sees in a request under it, and the rest of its key."""
    account, priority, rest = ask.app.account, ask.priority, age(ask)
    if account.user_quota and account.user_quota.decayed_usage:
        rest = account.user_quota.decayed_usage.turn + rest
    for queue in account.queue.lineage():
        if queue is above:
            break
        if _has_own_order(queue):
            hides_priority = queue.spec.properties.priority_fence
            hides_priority |= not queue.spec.properties.sort_by_priority
            rest = queue.front.age + (_key(queue, priority, rest) if hides_priority else rest)
        priority = _priority_above([queue], priority)
        if queue.quota.decayed_usage:
            rest = queue.quota.decayed_usage.turn + rest
    return priority, rest


def _is_behind_a_holder(state: LeaderState, ask: Ask) -> bool:
    holders = (each.ask for each in state.reservations.concerning(ask) if each.awaited)
    return any(
        each.app.account.queue is ask.app.account.queue
        and each.eq_class
        and each.eq_class.is_set_aside
        and reserves_before(each, ask)
        for each in holders
    )


def _is_outranked(queue: Queue) -> bool:
    """Return whether a sibling has a higher offset. No pod's priority beats a guarantee."""
    return bool(queue.parent and queue.spec.properties.priority_offset < queue.parent.top_offset)


def _has_own_order(queue: Queue) -> bool:
    """Return whether the queue orders its work in a way that its parent does not carry on."""
    if queue.parent is None:
        return False
    own, above = queue.spec.properties, queue.parent.spec.properties
    begins_fair_share = bool(own.half_life and not above.half_life)
    return own.priority_fence or not own.sort_by_priority or begins_fair_share


def _key(queue: Queue, priority: int, rest: SortKey) -> SortKey:
    if queue.spec.properties.sort_by_priority:
        return -priority, *rest
    return rest[0], -priority, *rest[1:]


def _priority_above(queues: Iterable[Queue], priority: int) -> int:
    """Return what these queues, from a leaf upwards, make of a priority."""
    for queue in queues:
        sorts = queue.spec.properties.sort_by_priority
        priority = _offset(queue, priority if sorts else queue.front.priority)
    return priority


def _offset(queue: Queue, priority: int) -> int:
    own = queue.spec.properties
    priority = own.priority_offset + (0 if own.priority_fence else priority)
    return max(-_INT32, min(priority, _INT32 - 1))


def _take_turns(one: Ask, other: Ask) -> bool:
    """Return whether position alone orders them: by age in one leaf, or by past usage."""
    leaf = one.app.account.queue
    by_age = leaf is other.app.account.queue and not leaf.spec.properties.fair
    return by_age or by_past_usage(one, other)


def _for_backfill(eq_class: EquivalenceClass) -> SortKey | None:
    ask, properties = eq_class.head, eq_class.queue.spec.properties
    if properties.fair or not (seconds := ask.duration.length):
        return None
    return -ask.priority * properties.sort_by_priority, seconds, *ask.order


def _models_next(cache: Cache, branch: Branch) -> Container[str] | None:
    """Return the models that the branch's next work could run on, if guarantees name any."""
    if not (cache.ledger.named_by_model and branch.queue.spec.guaranteed):
        return None
    first = branch.first_class
    return models_of(cache, first.head) if first else None
