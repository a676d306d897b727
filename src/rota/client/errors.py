"""The one error that a client raises."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from rota.core.errors import Conflict, Invalid, RotaError
from rota.core.payloads import JsonObject


class ApiError(RotaError):
    """A call that was refused, or that got no answer.

    `code` is for programs, `message` is for people, and `field` names the input at fault.
    `status` is the HTTP status, or None if there was no reply from Rota.
    """

    def __init__(self, error: JsonObject, status: int | None = None) -> None:
        super().__init__(error["message"], field=error.get("field"), code=error["code"])
        self.error = error
        self.status = status

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.error, self.status)

    @classmethod
    def of(cls, error: RotaError | OSError) -> Self:
        if isinstance(error, cls):
            return error
        if isinstance(error, OSError):
            message = ": ".join(str(each) for each in (error.filename, error.strerror) if each)
            return cls({"code": "file_error", "message": message or str(error), "field": None})
        status = 400 if isinstance(error, Invalid) else 409 if isinstance(error, Conflict) else None
        return cls({"code": error.code, "message": error.message, "field": error.field}, status)

    @property
    def is_general(self) -> bool:
        """Whether the next request would fare no better, whatever it asked."""
        return self.status is None or self.status == 401 or self.status >= 500


@contextmanager
def as_api_errors() -> Iterator[None]:
    """For what the client refuses itself, so that its caller has one kind of error to catch."""
    try:
        yield
    except ApiError:
        raise
    except RotaError as error:
        raise ApiError.of(error) from None
