"""The library's errors, as exceptions."""

import enum
import errno
import os
import re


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


class MissingFileError(NotFoundError, FileNotFoundError):
    """What a missing file or folder raises, for code that expects Python's own."""

    errno = errno.ENOENT


_CLASSES = {cls.code: cls for cls in (InvalidArgumentError, DeadlineExceededError, NotFoundError)}

# The library's messages name its C functions.
_PYTHON_NAMES = {
    "pdv_attach": "Device.attach",
    "pdv_constant": "pardev.tensor",
    "pdv_context_create": "Context",
    "pdv_context_wait": "Context.close",
    "pdv_copy": "Tensor.to",
    "pdv_device_remove": "Device.remove",
    "pdv_device_register": "pardev.parallel",
    "pdv_dlpack_buffer": "a collective in place",
    "pdv_executor_create": "Executor",
    "pdv_executor_wait": "Executor.wait",
    "pdv_from_dlpack": "pardev.from_dlpack",
    "pdv_gradients": "pardev.gradients",
    "pdv_group_create": "Device.group",
    "pdv_load": "File.load",
    "pdv_pack": "pardev.pack",
    "pdv_parallel_create": "pardev.parallel",
    "pdv_parallel_run": "Device.run",
    "pdv_replicate": "pardev.replicate",
    "pdv_scope_set_executor": "Executor",
    "pdv_shard": "pardev.shard",
    "pdv_to_dlpack": "Tensor.__dlpack__",
    "pdv_unpack": "pardev.unpack",
    "pdv_watch": "pardev.gradients",
}
# What is quoted is the user's own text, which stays as it is.
_QUOTED_OR_NAME = re.compile(r'"(?:\\.|[^"\\])*"|\bpdv_\w+')
# A function that has no one counterpart is better left unnamed.
_LEADING_NAME = re.compile(r"^pdv_\w+(: | on )")


def make_error(code: int, message: str, replica: int = -1) -> Error:
    message = _QUOTED_OR_NAME.sub(lambda found: _PYTHON_NAMES.get(found[0], found[0]), message)
    message = _LEADING_NAME.sub("", message)
    is_missing = code == Code.NOT_FOUND and message.endswith(os.strerror(errno.ENOENT))
    error = (MissingFileError if is_missing else _CLASSES.get(Code(code), Error))(message)
    error.code = Code(code)
    error.replica = replica if replica >= 0 else None
    return error
