"""Failures beyond Rota, and which of them are worth another try."""

from http import HTTPStatus


class OutsideError(Exception):
    """`transient`: it may pass. `after`: the seconds that the other side asked to be left alone."""

    def __init__(
        self, message: str, *, transient: bool = False, after: float | None = None
    ) -> None:
        super().__init__(message)
        self.transient = transient
        self.after = after


def is_passing(status: int) -> bool:
    return status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS) or status >= 500
