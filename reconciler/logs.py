"""One JSON object a line on standard error, for our own logs and our libraries'."""

import asyncio
import logging
import sys
from typing import Any

import orjson
import structlog
from structlog.typing import Processor

debugging = False  # for lines about every pod, since even one that is filtered out takes 10 µs

_COMMON: list[Processor] = [
    structlog.processors.add_log_level,
    structlog.processors.TimeStamper(fmt="iso", key="time"),
    structlog.processors.format_exc_info,
]


def configure_logs(level: str) -> None:
    """Set up JSON logs at this level. It may be called again, to change the level."""
    global debugging
    debugging = level.lower() == "debug"
    structlog.configure(
        processors=[*_COMMON, structlog.processors.JSONRenderer(orjson.dumps)],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.BytesLoggerFactory(sys.stderr.buffer),
    )
    formatter = structlog.stdlib.ProcessorFormatter(
        foreign_pre_chain=[*_COMMON, structlog.stdlib.ExtraAdder()],
        processor=structlog.processors.JSONRenderer(),
    )
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)


def log_event_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Log what the event loop reports, except about a connection that we had given up.

    If a request is cancelled just as its TLS handshake ends, as at any shutdown or loss of the
    Lease, uvloop still writes to the closed socket and calls that fatal. Nothing is lost.
    """
    if not str(context.get("exception")).endswith("the handler is closed"):
        loop.default_exception_handler(context)
