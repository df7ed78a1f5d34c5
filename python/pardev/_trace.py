"""Where the time goes. docs/tracing.md explains what a trace shows."""

import os
from typing import Self

from . import _native, _settings
from ._context import current_context


class Trace:
    """Records the current context's work from now until `stop`, or the end of its `with` block.

    Given a `path`, it then writes Chrome trace JSON there, for Perfetto.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self._path = path
        paths = [] if path is None else [os.fsencode(path)]
        self._handle = _native.trace_start(current_context()._handle, *paths)

    @classmethod
    def _of(cls, handle: _native.Handle) -> Self:
        self = cls.__new__(cls)
        self._path, self._handle = None, handle
        return self

    def stop(self) -> None:
        """Work that has not ended is left out, so wait for an executor first."""
        _native.trace_stop(self._handle)
        if self._path is not None:
            self.write(self._path)

    def write(self, path: str | os.PathLike[str]) -> None:
        _native.trace_write(self._handle, os.fsencode(path))

    def summary(self) -> str:
        """The slowest ops, and the replica that the others wait for."""
        return _native.trace_summary(self._handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                _settings.await_executor()
        finally:
            self.stop()
