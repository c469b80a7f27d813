"""One HTTP/1.1 connection, which carries one request at a time. httptools parses the replies."""

import asyncio
from typing import cast

import httptools


class Broken(Exception):
    """The reply did not come whole. The text says why."""


class Wire(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self) -> None:
        self.code, self.reason, self.retry_after = 0, b"", b""
        self.complete = True
        self.fault: str | None = None  # why it can carry no more
        self._loop = asyncio.get_running_loop()
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        self._chunks: list[bytes] = []
        self._streaming = self._framed = self._news = self._paused = self._last = False
        self._reader: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None

    @property
    def reusable(self) -> bool:
        unread = self._chunks or self._news
        closed = self.fault is not None or self.transport.is_closing()
        return self.complete and not (unread or closed or self._last)

    def send(self, request: bytes, timeout: float, *, streaming: bool = False) -> None:
        """`timeout` covers the whole reply. Only a 200 is streamed."""
        self.code, self.reason, self.retry_after = 0, b"", b""
        self.headers: dict[str, str] = {}
        self.complete, self._streaming, self._framed = False, streaming, False
        self._timer = self._loop.call_later(timeout, self.close, "no reply in time")
        self.transport.write(request)

    async def read(self) -> bytes:
        """The whole body or, of a stream, what has come since the last call."""
        while not (self.complete or self._news):
            if self.fault is not None:
                raise Broken(self.fault)
            self._reader = self._loop.create_future()
            await self._reader
        if self._paused and self.fault is None:
            self.transport.resume_reading()
        body = b"".join(self._chunks)
        self._chunks.clear()
        self._news = self._paused = False
        return body

    def close(self, cause: str = "closed") -> None:
        if self.fault is None:
            self.detach(cause).abort()

    def detach(self, cause: str) -> asyncio.Transport:
        """Stop using the transport, and leave it open."""
        self.fault, self._parser = cause, None  # the parser refers back to us
        self._stop_timer()
        self._wake()
        return self.transport

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _wake(self) -> None:
        if self._reader is not None and not self._reader.done():
            self._reader.set_result(None)

    # What asyncio calls

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self.complete:
            self.close("the server spoke out of turn")
        elif (parser := self._parser) is not None:
            if self._news:  # the stream's reader is behind, so what follows can wait
                self._paused = True
                self.transport.pause_reading()
            try:
                parser.feed_data(data)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
                self.close(f"the reply is not HTTP ({error})")

    def connection_lost(self, error: Exception | None) -> None:
        if self.fault is None:
            if self.code and not self._framed and error is None:
                self.complete = True  # a body of no stated length ends with the connection
            self.detach(f"connection lost ({error or 'closed by the server'})")

    # What httptools calls

    def on_message_begin(self) -> None:
        if self.complete:
            raise Broken("one request has had two replies")

    def on_status(self, reason: bytes) -> None:
        self.reason += reason

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        self.headers[name.decode("latin-1")] = value.decode("latin-1")
        if name == b"retry-after":
            self.retry_after = value
        elif name in (b"content-length", b"transfer-encoding"):
            self._framed = True

    def on_headers_complete(self) -> None:
        assert self._parser is not None
        self.code = self._parser.get_status_code()
        self._streaming = self._news = self._streaming and self.code == 200
        if self._streaming:
            self._wake()

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        if self._streaming:
            self._news = True
            self._wake()

    def on_message_complete(self) -> None:
        assert self._parser is not None
        self.complete = True
        # An interim reply would be followed by one that the next request took for its own.
        self._last = self.code < 200 or not self._parser.should_keep_alive()
        self._stop_timer()
        self._wake()
