"""Protobuf's wire format, for the two messages that we meet with no generated code for them."""

from collections import defaultdict

_FIXED_64, _LENGTH_DELIMITED = 1, 2


def read_fields(message: bytes) -> defaultdict[int, list[bytes]]:
    """Return the bytes of each value, by field number. Raises ValueError if it is cut short."""
    fields, at = defaultdict[int, list[bytes]](list), 0
    while at < len(message):
        tag, start = read_varint(message, at)
        if tag & 7 == _FIXED_64:
            at = start + 8
        else:
            length, at = read_varint(message, start)
            if tag & 7 == _LENGTH_DELIMITED:
                start, at = at, at + length
        if at > len(message):
            raise ValueError("a protobuf field is cut short")
        fields[tag >> 3].append(message[start:at])
    return fields


def read_varint(data: bytes, at: int = 0) -> tuple[int, int]:
    """Return the number at that offset, and the offset after it."""
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise ValueError("a protobuf number is cut short")


def field(number: int, content: bytes) -> bytes:
    """Return the encoding of a field that holds text, bytes or a message."""
    return _varint(number << 3 | _LENGTH_DELIMITED) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
