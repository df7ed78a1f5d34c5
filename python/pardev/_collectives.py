"""Collectives, on a parallel device or on a replica. They match by call order within a group."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, Literal, overload

from . import _native
from ._context import choose
from ._data import host_capsule
from ._dtypes import DType, as_dtype
from ._native import apply, apply_many
from ._replicas import skip_collective
from ._tensor import Operand, Tensor

Reduction = Literal["sum", "mean", "min", "max", "prod", "adasum"]

# As the library numbers them.
_REDUCTIONS = ("sum", "mean", "min", "max", "prod", "adasum")
_ALLREDUCE, _BROADCAST = 0, 3


def _meet(name: str, outputs: int, *inputs: object, group: int, **attrs: object) -> list[Tensor]:
    try:
        return apply_many(name, outputs, *inputs, group=group, **attrs)
    except (TypeError, OverflowError) as error:  # the library has not seen the call
        skip_collective(group, error)
        raise


def _collect(name: str, x: Any, weight: Operand | None = None, **attrs: Any) -> Any:
    weights: list[object] = []
    if weight is not None:
        weights.append(weight if isinstance(weight, Tensor) else (weight, DType.float64))
    if not isinstance(x, Sequence):
        return _meet(name, 1, x, *weights, **attrs)[0]
    return _meet("grouped", len(x), *x, *weights, collective=name, **attrs)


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
    return _meet("reducescatter", 1, x, reduce=reduce, group=group)[0]


def allgather(x: Tensor, *, group: int = 0) -> Tensor:
    """Every replica's rows, in order. Their numbers may differ."""
    return _meet("allgather", 1, x, group=group)[0]


def broadcast(x: Tensor, root: int = 0, *, group: int = 0) -> Tensor:
    """The value on replica `root`."""
    return _meet("broadcast", 1, x, root=root, group=group)[0]


def alltoall(x: Tensor, splits: Tensor | None = None, *, group: int = 0) -> tuple[Tensor, Tensor]:
    """Sends splits[i] rows to member i. Returns the rows received, and how many came from each."""
    rows, counts = _meet("alltoall", 2, x, *([] if splits is None else [splits]), group=group)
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
    try:
        _native.assert_mirrored(tensors, group)
    except TypeError as error:
        skip_collective(group, error)
        raise


def _collect_in_place(
    kind: int, arrays: Any, reduce: str, root: int, weight: float | None, group: int
) -> None:
    try:
        is_one = hasattr(arrays, "__dlpack__") or not isinstance(arrays, Iterable)
        capsules = tuple(map(host_capsule, [arrays] if is_one else arrays))
        reduction = choose("reduce", reduce, _REDUCTIONS)
        how = reduction, operator.index(root), weight is not None, float(weight or 0)
    except Exception as error:
        skip_collective(group, error)
        raise
    _native.collect_in_place(capsules, kind, *how, group)


def allreduce_(
    arrays: Any, reduce: Reduction = "sum", *, weight: float | None = None, group: int = 0
) -> None:
    """An allreduce in place, on a replica, of one or several arrays of NumPy, PyTorch and the like.

    They must be writable, contiguous and on the host. Nothing is copied. The replicas compare the
    arrays' dtypes and sizes, but not their shapes.
    """
    _collect_in_place(_ALLREDUCE, arrays, reduce, 0, weight, group)


def broadcast_(arrays: Any, root: int = 0, *, group: int = 0) -> None:
    """A broadcast in place, of arrays as in `allreduce_`."""
    _collect_in_place(_BROADCAST, arrays, "sum", root, None, group)
