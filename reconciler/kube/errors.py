"""How a request can fail, told apart by what the failure says about a write."""


class ApiError(Exception):
    """A request did not succeed. `retry_after` is the pause that the server asked for."""

    def __init__(self, message: str = "", retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Refused(ApiError):
    """The server said no: the write did not land."""

    def __init__(
        self, code: int, reason: str, message: str, retry_after: float | None = None
    ) -> None:
        super().__init__(f"{code} {reason}: {message}", retry_after)
        self.code = code
        self.reason = reason
        self.message = message


class Unreachable(ApiError):
    """No connection was made, so nothing landed."""


class Unknown(ApiError):
    """A timeout, a cut connection or a 5xx: the write may have landed, or may yet."""


class Fenced(ApiError):
    """`may_write` said no: the write was never sent."""


def is_final(error: ApiError) -> bool:
    """Whether the server objects to the write itself, rather than to its moment."""
    return isinstance(error, Refused) and error.code in (400, 403, 413, 422)


def is_outdated(error: ApiError) -> bool:
    """Whether the object has changed or gone, which a watch is about to show."""
    return isinstance(error, Refused) and error.code in (404, 409)
