"""Python code as a replica: per-replica callbacks and attached threads."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import TypeVar

from . import _native, _settings
from ._errors import Code, Error, make_error
from ._native import Handle

T = TypeVar("T")


def _this_replica(instead: str) -> _settings.Replica:
    settings = _settings.current()
    if settings.replica:
        return settings.replica
    if settings.is_symbolic or (
        settings.device and _native.device_describe(settings.device)[4] > 1
    ):
        raise make_error(
            Code.FAILED_PRECONDITION,
            f"this code runs once for all replicas, and not as one of them; use pardev.{instead}",
        )
    return _settings.Replica(0, 1)


def replica() -> int:
    """Which replica this code runs as, in `Device.run` or `Device.attach`; 0 on a plain device.

    Code in a parallel device's block or in a recording is no one replica: it needs `replica_id`.
    """
    return _this_replica("replica_id").id


def replicas() -> int:
    """How many replicas run this code. Where `replica` is refused, use `replica_count`."""
    return _this_replica("replica_count").total


def poll() -> None:
    """Raises if another replica has failed or the time is up: for long loops of your own."""
    _native.poll()


def refuse_on_replica(action: str) -> None:
    if _settings.current().replica:
        raise make_error(Code.FAILED_PRECONDITION, f"a replica cannot {action}")


def _as_replica(
    scope: Handle, device: Handle, index: int, total: int
) -> contextlib.AbstractContextManager[None]:
    return _settings.changed(
        context=_native.device_describe(device)[0],
        device=device,
        executor=None,
        parent=scope,
        replica=_settings.Replica(index, total),
        callees=None,
    )


def _describe(error: BaseException) -> tuple[int, bytes]:
    """What the other replicas are told."""
    if isinstance(error, Error):
        return error.code, str(error).encode(errors="backslashreplace")
    return Code.UNKNOWN, f"it raised {type(error).__name__}".encode()


def skip_collective(group: int, error: Exception) -> None:
    """Fails the other members' call, which would otherwise meet this replica's next one."""
    if _settings.current().replica:
        with contextlib.suppress(Error, TypeError, OverflowError):  # the group may be what is bad
            _native.skip_collective(group, _describe(error))


def _distance_from_cause(index: int, error: BaseException) -> int:
    if not isinstance(error, Error):
        return 0
    if error.code == Code.CANCELLED:
        return 2
    return 0 if error.replica in (None, index) else 1


def _take_cause(raised: dict[int, BaseException]) -> BaseException:
    """The lowest replica's own failure, and not one that another replica brought on."""
    index, error = min(
        raised.copy().items(), key=lambda item: (_distance_from_cause(*item), item[0])
    )
    raised.clear()  # their tracebacks lead back to it
    with contextlib.suppress(AttributeError):  # of a frozen exception
        if getattr(error, "replica", None) is None:
            error.replica = index  # type: ignore[attr-defined]
        error.add_note(f"Raised on replica {index}.")
    return error


def _check_may_start(action: str) -> None:
    refuse_on_replica(action)
    if _settings.current().parent:
        raise make_error(Code.FAILED_PRECONDITION, f"a gradient or recording cannot {action}")
    _settings.await_executor()


def run(device: Handle, function: Callable[[], T]) -> list[T]:
    _check_may_start("start a run")
    results: dict[int, T] = {}
    raised: dict[int, BaseException] = {}
    variables = contextvars.copy_context()

    def body(scope: Handle, component: Handle, index: int, total: int) -> tuple[int, bytes] | None:
        try:
            with _as_replica(scope, component, index, total):
                results[index] = function()
        except BaseException as error:
            raised[index] = error
            return _describe(error)
        return None

    try:
        _native.run(device, lambda *replica: variables.copy().run(body, *replica))
    except Error:
        if not raised:
            raise
    else:
        return [results[index] for index in sorted(results)]
    raise _take_cause(raised)


@contextlib.contextmanager
def attach(device: Handle, index: int) -> Iterator[None]:
    _check_may_start("attach")
    scope, component, index, total = _native.attach(device, index)
    try:
        with _as_replica(scope, component, index, total):
            yield
    except BaseException as error:
        with contextlib.suppress(Error):
            _native.detach(scope, _describe(error))
        raise
    _native.detach(scope, None)
