"""What the enclosing `with` blocks ask for. Each thread and each asyncio task has its own."""

import contextlib
import math
import time
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from ._errors import Code, InvalidArgumentError, make_error
from ._native import Handle


class Replica(NamedTuple):
    """Which replica some code runs as, and of how many."""

    id: int
    total: int


class Settings(NamedTuple):
    # The extension reads these six by position.
    context: Handle | None = None
    device: Handle | None = None
    executor: Handle | None = None
    parent: Handle | None = None  # the scope of a replica, tape or recording, for ops to nest in
    deadline: float | None = None  # by time.monotonic
    is_symbolic: bool = False

    replica: Replica | None = None
    # Recordings that were called here, and that the library may yet look up by name.
    callees: set[object] | None = None
    outer: "Settings | None" = None


_current = ContextVar("pardev", default=Settings())  # noqa: B039, as it is immutable
current = _current.get


def push(**changes: Any) -> None:
    outer = current()
    _current.set(outer._replace(outer=outer, **changes))


def push_context(context: Handle, **changes: Any) -> None:
    """Inside another context's block, what belongs to that one does not apply."""
    outer = current()
    if outer.context not in (None, context):
        if outer.parent:
            raise make_error(
                Code.FAILED_PRECONDITION,
                "a replica, gradient or recording cannot change to another context",
            )
        changes = {"device": None, "executor": None, **changes}
    push(context=context, **changes)


def pop() -> None:
    _current.set(current().outer or Settings())


def reset() -> None:
    _current.set(Settings())


@contextlib.contextmanager
def changed(**changes: Any) -> Iterator[None]:
    push(**changes)
    try:
        yield
    finally:
        pop()


def timeout(seconds: float) -> contextlib.AbstractContextManager[None]:
    """A block whose ops and waits raise DeadlineExceededError `seconds` from now."""
    if not seconds >= 0:
        raise InvalidArgumentError(f"seconds is {seconds}, but must be 0 or more")
    outer = current().deadline
    return changed(deadline=min(time.monotonic() + seconds, math.inf if outer is None else outer))
