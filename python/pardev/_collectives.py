"""Collectives, on a parallel device or on a replica. They match by call order within a group."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, overload

from . import _native
from ._context import choose
from ._data import host_capsule
from ._dtypes import DType, as_dtype
from ._native import apply, apply_many
from ._tensor import Operand, Tensor

Reduction = Literal["sum", "mean", "min", "max", "prod", "adasum"]

# As the library numbers them.
_REDUCTIONS = ("sum", "mean", "min", "max", "prod", "adasum")
_ALLREDUCE, _BROADCAST = 0, 3


def _collect(name: str, x: Any, weight: Operand | None = None, **attrs: object) -> Any:
    weights: list[object] = []
    if weight is not None:
        weights.append(weight if isinstance(weight, Tensor) else (weight, DType.float64))
    if not isinstance(x, Sequence):
        return apply(name, x, *weights, **attrs)
    return apply_many("grouped", len(x), *x, *weights, collective=name, **attrs)


@overload
def allreduce(
    x: Tensor, reduce: Reduction = "sum", *, weight: Operand | None = None, group: int = 0
) -> Tensor: ...
@overload
def allreduce(
    x: Sequence[Tensor], reduce: Reduction = "sum", *, weight: Operand | None = None, group: int = 0
) -> list[Tensor]: ...
def allreduce(
    x: Any, reduce: Reduction = "sum", *, weight: Operand | None = None, group: int = 0
) -> Any:
    """`x` combined over the replicas, with bits that depend on their number alone.

    The tensors of a list share one meeting. A mean may have a `weight` for each replica.
    """
    return _collect("allreduce", x, weight, reduce=reduce, group=group)


def reducescatter(x: Tensor, reduce: Reduction = "sum", *, group: int = 0) -> Tensor:
    """Each replica's share of an allreduce's rows."""
    return apply("reducescatter", x, reduce=reduce, group=group)


def allgather(x: Tensor, *, group: int = 0) -> Tensor:
    """Every replica's rows, in order. Their numbers may differ."""
    return apply("allgather", x, group=group)


def broadcast(x: Tensor, root: int = 0, *, group: int = 0) -> Tensor:
    """The value on replica `root`."""
    return apply("broadcast", x, root=root, group=group)


def alltoall(x: Tensor, splits: Tensor | None = None, *, group: int = 0) -> tuple[Tensor, Tensor]:
    """Sends splits[i] rows to member i. Returns the rows received, and how many came from each."""
    rows, counts = apply_many("alltoall", 2, x, *([] if splits is None else [splits]), group=group)
    return rows, counts


def barrier(*, group: int = 0) -> None:
    apply_many("barrier", 0, group=group)


def join(*, group: int = 0) -> Tensor:
    """For a replica that is out of data: it stands in the others' calls until all have joined."""
    return apply("join", group=group)


def send(x: Tensor, to: int, key: str = "") -> None:
    """Hands `x` to a replica, without waiting for it."""
    apply_many("send", 0, x, peer=to, key=key)


def recv(dtype: object, source: int, key: str = "") -> Tensor:
    """Waits for what replica `source` sends under `key`."""
    return apply("recv", dtype=as_dtype(dtype), peer=source, key=key)


def assert_mirrored(*tensors: Tensor, group: int = 0) -> None:
    """Fails with DATA_LOSS, and names the odd replica, unless all hold the same bits."""
    _native.assert_mirrored(tensors, group)


def _capsules(arrays: Any) -> tuple[object, ...]:
    many: Iterable[Any] = [arrays] if hasattr(arrays, "__dlpack__") else arrays
    return tuple(host_capsule(array) for array in many)


def allreduce_(
    arrays: Any, reduce: Reduction = "sum", *, weight: float | None = None, group: int = 0
) -> None:
    """An allreduce in place, on a replica, of one or several arrays of NumPy, PyTorch and the like.

    They must be writable, contiguous and on the host. Nothing is copied.
    """
    reduction = choose("reduce", reduce, _REDUCTIONS)
    _native.collect_in_place(
        _capsules(arrays), _ALLREDUCE, reduction, 0, weight is not None, weight or 0, group
    )


def broadcast_(arrays: Any, root: int = 0, *, group: int = 0) -> None:
    """A broadcast in place, of arrays as in `allreduce_`."""
    _native.collect_in_place(_capsules(arrays), _BROADCAST, 0, root, False, 0, group)
