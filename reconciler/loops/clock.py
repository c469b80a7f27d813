"""Asking the API server for the time: at the start, and when this machine's clock has stepped."""

from email.utils import parsedate_to_datetime

import anyio
import structlog

from reconciler.clock import CLOCK
from reconciler.kube.api import Api
from reconciler.kube.errors import ApiError

log = structlog.get_logger()

_LOOK_SECONDS, _ASK_AGAIN_SECONDS = 1.0, 30.0
_ANSWER_SECONDS = 3.0  # a slower answer says too little about the time


async def check_clock(api: Api) -> None:
    """Have the clock settled by the server's. With no answer, it goes on as it did."""
    try:
        with anyio.fail_after(_ANSWER_SECONDS):
            reply = await api.get_raw("/version", {})
        # The header is cut to whole seconds.
        CLOCK.settle(parsedate_to_datetime(reply.headers.get("Date", "")).timestamp() + 0.5)
    except (ApiError, TimeoutError, ValueError) as error:
        log.info("cannot learn the API server's time", error=str(error))
    if error_seconds := round(CLOCK.error):
        log.warning("this machine's clock is wrong, and is not followed", ahead=error_seconds)


async def keep_checking_clock(api: Api) -> None:
    while True:
        await anyio.sleep(_LOOK_SECONDS)
        if CLOCK.error:
            await check_clock(api)
            await anyio.sleep(_ASK_AGAIN_SECONDS if CLOCK.error else 0)
