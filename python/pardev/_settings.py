"""What the enclosing `with` blocks ask for. Each thread and each asyncio task has its own."""

import contextlib
import time
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from . import _native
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

    # The innermost block: what is around it, who ends it, and what it asks for.
    outer: "Settings | None" = None
    owner: object = None
    changes: dict[str, Any] = {}  # noqa: RUF012, as it is never changed


_current = ContextVar("pardev", default=Settings())  # noqa: B039, as it is immutable
current = _current.get


def _within(outer: Settings, owner: object, changes: dict[str, Any]) -> Settings:
    fields = changes
    # Inside another context's block, what belongs to that one does not apply.
    if outer.context not in (None, changes.get("context", outer.context)):
        fields = {"device": None, "executor": None, **fields}
    if outer.deadline is not None and changes.get("deadline", 0) > outer.deadline:
        fields = {**fields, "deadline": outer.deadline}
    return outer._replace(outer=outer, owner=owner, changes=changes, **fields)


def push(owner: object, **changes: Any) -> None:
    _current.set(_within(current(), owner, changes))


def push_context(owner: object, context: Handle, **changes: Any) -> None:
    outer = current()
    if outer.context not in (None, context):
        if outer.parent:
            raise make_error(
                Code.FAILED_PRECONDITION,
                "a replica, gradient or recording cannot change to another context",
            )
        await_executor()
    push(owner, context=context, **changes)


def pop(owner: object) -> None:
    """Ends only `owner`'s block. A generator's may end out of turn, or on another thread."""
    block, inner = current(), []
    while block.outer and block.owner is not owner:
        inner.append(block)
        block = block.outer
    if block.outer:
        settings = block.outer
        for kept in reversed(inner):
            settings = _within(settings, kept.owner, kept.changes)
        _current.set(settings)


def reset() -> None:
    _current.set(Settings())


@contextlib.contextmanager
def changed(**changes: Any) -> Iterator[None]:
    push(changes, **changes)
    try:
        yield
    finally:
        pop(changes)


def await_executor() -> None:
    """For work that is not queued on the enclosing block's executor, but must follow its ops."""
    executor = current().executor
    if executor:
        _native.executor_wait(executor)


def timeout(seconds: float) -> contextlib.AbstractContextManager[None]:
    """A block whose ops and waits raise DeadlineExceededError `seconds` from now."""
    if not seconds >= 0:
        raise InvalidArgumentError(f"seconds is {seconds}, but must be 0 or more")
    return changed(deadline=time.monotonic() + seconds)
