"""Reading parameters, and sending JSON of any size without blocking the other loops."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from types import GeneratorType
from typing import TypeVar

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from reconciler.web.viewer import VIEWER

T = TypeVar("T")

JSON_TYPE = "application/json; charset=UTF-8"
_SLICE_SECONDS = 0.002
_ITEMS_PER_LOOK = 50  # at the clock
_COMPRESSED_FROM_BYTES = 1400


@web.middleware
async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        if not request.raw_path.isascii():  # its bytes need not be text, so no reply could quote it
            raise web.HTTPBadRequest(text="The address must be percent-encoded")
        return await handler(request)
    except web.HTTPError as error:
        body = {"status_code": error.status, "message": error.text, "description": error.text}
        headers = error.headers.copy()
        headers["Content-Type"] = JSON_TYPE
        return web.Response(status=error.status, body=orjson.dumps(body), headers=headers)


def whole_number(request: web.Request, name: str, default: int, most: int = 2**63 - 1) -> int:
    text = request.query.get(name)
    if text is None:
        return default
    if not (text.isascii() and text.isdecimal() and len(text) <= 20 and int(text) <= most):
        raise web.HTTPBadRequest(
            text=f"{name} must be a whole number up to {most}, not {text[:40]!r}"
        )
    return int(text)


async def filter_in_turns(items: Iterable[T], keep: Callable[[T], bool]) -> list[T]:
    """Return the items that `keep` accepts, letting the other loops run meanwhile."""
    return [item async for batch in in_turns(items) for item in batch if keep(item)]


def in_turns(items: Iterable[T]) -> AsyncIterator[list[T]]:
    """Yield a copy of the items in batches, between which the other loops run."""
    return as_they_come(iter(list(items)))


async def as_they_come(items: Iterator[T]) -> AsyncIterator[list[T]]:
    """Yield batches as `in_turns` does, with no copy.

    The iterator must tolerate changes to the cache between its items.
    """
    stop_at = time.monotonic() + _SLICE_SECONDS
    while batch := list(islice(items, _ITEMS_PER_LOOK)):
        yield batch
        if time.monotonic() > stop_at:
            await asyncio.sleep(0)
            stop_at = time.monotonic() + _SLICE_SECONDS


def page(request: web.Request, items: Sequence[T], default_limit: int | None = None) -> Sequence[T]:
    offset = whole_number(request, "offset", 0)
    return items[offset : offset + whole_number(request, "limit", default_limit or len(items))]


async def send_page(
    request: web.Request, items: Sequence[T], render: Callable[[T], object]
) -> web.StreamResponse:
    """Send one page of the items.

    `render` is called as the reply goes out, and returns None for an item that has since gone.
    """
    rendered = (each for each in map(render, page(request, items)) if each is not None)
    return await send(request, rendered, {"X-Total-Count": str(len(items))})


async def send(
    request: web.Request,
    value: object,
    headers: dict[str, str] | None = None,
    *,
    verbatim: bool = False,
) -> web.StreamResponse:
    """Send JSON, without the names that the caller may not see, unless it is `verbatim`.

    A generator in `value` is sent as a list, and other loops run between its items.
    So it must draw on a copy of the collection that it renders. It may be `value` itself, an item
    of another generator, or a field of a dict in one of those places.
    """
    pieces = _encode(value if verbatim else request[VIEWER].conceal(value))
    body, more = _take_a_slice(pieces)
    response = web.StreamResponse(headers={"Content-Type": JSON_TYPE, **(headers or {})})
    if more or len(body) >= _COMPRESSED_FROM_BYTES:
        compress_if_accepted(request, response)
    else:
        response.content_length = len(body)
    with suppress(ConnectionError):  # the client has left
        await response.prepare(request)
        await response.write(body)
        while more:
            await asyncio.sleep(0)
            body, more = _take_a_slice(pieces)
            await response.write(body)
    return response


def compress_if_accepted(request: web.Request, response: web.StreamResponse) -> None:
    if "gzip" in request.headers.get("Accept-Encoding", ""):
        response.enable_compression(web.ContentCoding.gzip)


def lazily(render: Callable[[T], object], items: Iterable[T]) -> Iterator[object] | None:
    """Return a generator over a copy of the items, or None if there are none."""
    copy = list(items)
    return (render(each) for each in copy) if copy else None


def _take_a_slice(pieces: Iterator[bytes]) -> tuple[bytes, bool]:
    taken, stop_at = [], time.monotonic() + _SLICE_SECONDS
    for piece in pieces:
        taken.append(piece)
        if time.monotonic() > stop_at:
            return b"".join(taken), True
    return b"".join(taken), False


def _encode(value: object) -> Iterator[bytes]:
    if isinstance(value, GeneratorType):
        yield b"["
        for index, item in enumerate(value):
            if index:
                yield b","
            yield from _encode(item)
        yield b"]"
    elif isinstance(value, dict) and GeneratorType in map(type, value.values()):
        lazy = {key: each for key, each in value.items() if isinstance(each, GeneratorType)}
        plain = {key: each for key, each in value.items() if key not in lazy}
        yield orjson.dumps(plain)[:-1]
        for index, (key, each) in enumerate(lazy.items()):
            yield (b"," if plain or index else b"") + orjson.dumps(key) + b":"
            yield from _encode(each)
        yield b"}"
    else:
        yield orjson.dumps(value)
