"""The syntax tree of a CEL expression. The library gives it only as a serialised protobuf."""

from typing import NamedTuple

from reconciler.decoding.protobuf import read_fields, read_varint


class Literal(NamedTuple):
    value: bytes | int | None  # None for what is neither text nor a whole number


class Name(NamedTuple):
    name: str


class Select(NamedTuple):
    operand: "Expression"
    field: str


class Call(NamedTuple):
    function: str
    target: "Expression | None"
    arguments: list["Expression"]


class Collection(NamedTuple):
    keys: list["Expression"] | None  # None for a list
    values: list["Expression"]


class Comprehension(NamedTuple):
    """What every macro expands to. `cel.bind` is a loop over nothing."""

    variable: str
    over: "Expression"
    accumulator: str
    start: "Expression"
    condition: "Expression"
    step: "Expression"
    result: "Expression"


Expression = Literal | Name | Select | Call | Collection | Comprehension


def parse_tree(serialised: bytes) -> Expression:
    """Return the tree in an `Any` that wraps a `cel.expr.ParsedExpr`."""
    return _expression(read_fields(read_fields(serialised)[2][0])[2][0])


def _expression(message: bytes) -> Expression:
    kind, (body,) = max(read_fields(message).items())  # the only other field is the id, number 2
    parts = read_fields(body)

    def text(number: int) -> str:
        return b"".join(parts[number]).decode()

    def one(number: int) -> Expression:
        return _expression(parts[number][0])

    match kind:
        case 3 if whole := parts[3] or parts[4]:
            return Literal(read_varint(whole[0])[0])
        case 3:
            return Literal(next(iter(parts[6] or parts[7]), None))
        case 4:
            return Name(text(1))
        case 5:
            return Select(one(1), text(2))
        case 6:
            return Call(text(2), one(1) if parts[1] else None, [*map(_expression, parts[3])])
        case 7:
            return Collection(None, [*map(_expression, parts[1])])
        case 8 if parts[1]:
            return Name(text(1))  # a message, of which no type is declared
        case 8:
            entries = [*map(read_fields, parts[2])]
            keys, values = ([_expression(each[number][0]) for each in entries] for number in (3, 4))
            return Collection(keys, values)
    return Comprehension(text(1), one(2), text(3), one(4), one(5), one(6), one(7))
