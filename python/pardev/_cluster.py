"""The processes that mpirun or Slurm starts. docs/clusters.md explains how they work together."""

import os
from collections.abc import Iterable
from typing import Self

from . import _native
from ._context import Device, current_context
from ._errors import InvalidArgumentError
from ._trace import Trace


class Cluster:
    """This process among those of its job. All must make each call, in one order.

    `channel` is "openmpi", "mpich" or a path, and by default the launcher's. `seconds` is how long
    a process may be late. As a `with` block it is closed at the end, unless by an exception: the
    process's exit then ends the whole job as failed.
    """

    __slots__ = ("_handle", "local_rank", "local_size", "rank", "size")

    def __init__(
        self, *, channel: str | os.PathLike[str] | None = None, seconds: float = 300
    ) -> None:
        if not seconds > 0:
            raise InvalidArgumentError("seconds must be more than 0")
        channels = [] if channel is None else [os.fsencode(channel)]
        self._handle, self.rank, self.size, self.local_rank, self.local_size = _native.cluster_open(
            seconds, *channels
        )

    def parallel(
        self, components: str | Iterable[Device | str] = "auto", *, name: str | None = None
    ) -> Device:
        """One parallel device over each process's `components`, in the current context.

        With "auto", the processes on a host divide its GPUs or cores.
        """
        context = current_context()
        spec = context._spec_of(components)
        return Device(_native.cluster_parallel_create(self._handle, context._handle, spec, name))

    def gather_trace(self, trace: Trace) -> Trace | None:
        """Each process's stopped trace as one, for rank 0. The others get None."""
        whole = _native.trace_gather(self._handle, trace._handle)
        return Trace._of(whole) if whole else None

    def close(self) -> None:
        """Waits for every process to call it. The collectives of its devices then fail."""
        _native.cluster_close(self._handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if error is None or (isinstance(error, SystemExit) and error.code in (None, 0)):
            self.close()
