"""Changing a valid input into one that is nearly valid, or far too large."""

import json
import re

NUMBERS = [
    *("0", "-0", "-1", "1", "0.5", "1e3", "1e308", "1e309", "1e-400", "1e999999999", "00", "+1"),
    *("1e9999999999999999999999", "0e999999999999999999", "NaN", "Infinity", "0x10", "1_0"),
    *(str(2**bits + more) for bits in (31, 32, 53, 63, 64) for more in (-1, 0)),
    *("9" * 20, "9" * 400, "9" * 5000, "0." + "0" * 5000 + "1", "\u0663", "\u00b2", "19999"),
]
ODD_TEXT = [
    *("\0", "\t", "\r", "\n", "\r\n", " ", "\x7f", "\x85", "\u00a0", "\u2028", "\ufeff", "\u202e"),
    *("\u0130", "\u00df", "\u00e9", "e\u0301", "\U0001f600", "\\ud800", "\\udfff\\ud800"),
    *("\\u0000", "%s", "{0}", "\\", "../", *"\"'`,;:=!*&|#@/.-()[]{}<>?"),
]
_TOKEN = re.compile(r"\d+|\w+|\s+|.", re.DOTALL)
_BRACKETS = ("()", "[]", "{}", ('{"a":', "}"), ("- ", ""), ("!(", ")"))


def mutated(rng, text, corpus, words, most):
    """The text after a few changes, cut to `most` characters."""
    for _ in range(rng.choice((1, 1, 1, 2, 3, 6))):
        text = _changed(rng, text, corpus, words, most)[:most]
    return text


def _changed(rng, text, corpus, words, most):
    start, end = _span(rng, text)
    part = text[start:end]
    match rng.randrange(12):
        case 0:
            part = ""
        case 1:
            part += rng.choice(ODD_TEXT)
        case 2 | 3:
            part = rng.choice(words or ODD_TEXT) + rng.choice(("", part))
        case 4 | 5 if digits := list(re.finditer(r"\d+", text[:20_000])):
            (start, end), part = rng.choice(digits).span(), rng.choice(NUMBERS)
        case 6:
            other = rng.choice(corpus)
            part = other[slice(*_span(rng, other))]
        case 7:
            part = part or rng.choice(ODD_TEXT)
            part *= min(_many(rng), most // len(part))
        case 8:
            (opening, closing), depth = rng.choice(_BRACKETS), _many(rng)
            part = opening * depth + part + closing * depth
        case 9 if lines := text.splitlines(keepends=True):
            at = rng.randrange(len(lines))
            block = "".join(lines[at : at + rng.randint(1, 4)])
            count = min(_many(rng), most // len(block))
            copies = (re.sub(r"(: \w+|^\w+,)", rf"\g<1>{n}", block, count=1) for n in range(count))
            return "".join([*lines[:at], *copies, *lines[at:]])
        case _:
            return _changed_as_json(rng, text, most) or text[:start] + part.swapcase() + text[end:]
    return text[:start] + part + text[end:]


def _many(rng):
    return int(10 ** (5 * rng.random() ** 3)) + 1


def _span(rng, text):
    start = end = rng.randint(0, len(text))
    for _ in range(rng.choice((0, 1, 1, 2, 5, 20))):
        end = token.end() if (token := _TOKEN.match(text, end)) else end
    return start, end


def _changed_as_json(rng, text, most):
    try:
        root = [json.loads(text)]
    except (ValueError, RecursionError):
        return None
    holder, key = root, 0
    while isinstance(value := holder[key], list | dict) and value and rng.random() < 0.85:
        holder, key = value, rng.choice(range(len(value)) if type(value) is list else [*value])
    try:
        count = min(_many(rng), most // len(json.dumps(value)) + 1)
        if isinstance(value, list) and rng.random() < 0.7:
            item = json.dumps(value[:1])[1:-1] or "0"
            holder[key] = [json.loads(item.replace("x", f"x{n}")) for n in range(count)]
        elif isinstance(value, dict) and value and rng.random() < 0.7:
            name, item = next(iter(value.items()))
            value |= {f"{name}{n}": item for n in range(count)}
        else:
            holder[key] = rng.choice((None, True, -1, 2**63, 0.5, "", "\ud800", [], {}, [value]))
        return json.dumps(root[0])
    except (ValueError, RecursionError):
        return None
