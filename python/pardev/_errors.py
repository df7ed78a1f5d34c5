"""The library's errors, as exceptions."""

import enum


class Code(enum.IntEnum):
    """What kind of failure an Error is."""

    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


class Error(Exception):
    """A failure in pardev, with its `code` and the `replica` at fault, if there is one."""

    code: Code = Code.UNKNOWN
    replica: int | None = None


class InvalidArgumentError(Error, ValueError):
    code = Code.INVALID_ARGUMENT


class DeadlineExceededError(Error, TimeoutError):
    code = Code.DEADLINE_EXCEEDED


class NotFoundError(Error, LookupError):
    code = Code.NOT_FOUND


_CLASSES = {cls.code: cls for cls in (InvalidArgumentError, DeadlineExceededError, NotFoundError)}


def make_error(code: int, message: str, replica: int = -1) -> Error:
    error = _CLASSES.get(Code(code), Error)(message)
    error.code = Code(code)
    error.replica = replica if replica >= 0 else None
    return error
