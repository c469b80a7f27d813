"""Whether a device meets the CEL selectors that the tests write.

This is no interpreter. It knows a few forms of comparison, joined by `&&` and `||` without
parentheses, and answers None for anything else.
"""

import json
import operator
import re

from tests.support.invariants.amounts import quantity

_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}
_OPERATOR = f" ({'|'.join(_COMPARISONS)}) "
_NAMED = r'device\.(attributes|capacity)\["([^"]+)"\]\.(\w+)'
_LITERAL = r'("[^"\\]*"|-?\d+|true|false)'
_DRIVER = re.compile(rf"device\.driver{_OPERATOR}{_LITERAL}")
_HAS = re.compile(rf"has\({_NAMED}\)")
_PLAIN = re.compile(_NAMED + _OPERATOR + _LITERAL)
_ORDERED = re.compile(rf'{_NAMED}\.compareTo\((quantity|semver)\("([\w.]+)"\)\){_OPERATOR}0')


def meets(selectors, driver, device):
    return _all(
        _any(_alternatives(each["cel"]["expression"], driver, device)) for each in selectors
    )


def entry_of(entries, driver, qualified_name):
    """One of a device's attributes or capacities. A name without a domain is in its driver's."""
    domain, _, name = qualified_name.rpartition("/")
    if domain in ("", driver):
        return entries.get(name) or entries.get(f"{driver}/{name}")
    return entries.get(qualified_name)


def _alternatives(expression, driver, device):
    alternatives = [each.split(" && ") for each in expression.split(" || ")]
    if not all(_form_of(term) for terms in alternatives for term in terms):
        return [None]
    return (_all(_holds(term, driver, device) for term in terms) for terms in alternatives)


def _form_of(term):
    return next(
        filter(None, (each.fullmatch(term) for each in (_DRIVER, _HAS, _PLAIN, _ORDERED))), None
    )


def _holds(term, driver, device):
    match = _form_of(term)
    if match.re is _DRIVER:
        return _COMPARISONS[match[1]](driver, json.loads(match[2]))
    entry = entry_of(device.get(match[1]) or {}, driver, f"{match[2]}/{match[3]}")
    if match.re is _HAS or entry is None:
        return entry is not None  # a name that is missing is an error, so the device is not had
    value = entry.get("value", next(iter(entry.values())))
    if match.re is _PLAIN:
        wanted = json.loads(match[5])
        return _COMPARISONS[match[4]](value, wanted) if type(value) is type(wanted) else None
    read = quantity if match[4] == "quantity" else _version
    try:
        return _COMPARISONS[match[6]](read(value), read(match[5]))
    except ValueError:
        return None


def _version(text):
    return tuple(map(int, str(text).split(".")))


def _all(verdicts):
    verdicts = set(verdicts)
    return False if False in verdicts else (None if None in verdicts else True)


def _any(verdicts):
    verdicts = set(verdicts)
    return True if True in verdicts else (None if None in verdicts else False)
