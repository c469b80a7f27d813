"""One JSON object a line on standard error, for our own logs and our libraries'."""

import logging
import sys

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
