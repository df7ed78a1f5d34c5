"""Tensors: their operators, and reading them."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, Self, SupportsIndex, TypeAlias

from . import _native, _settings
from ._context import Device
from ._dtypes import FLOATS, DType, as_dtype, decode
from ._errors import Error, InvalidArgumentError
from ._native import apply

Axes: TypeAlias = int | Sequence[int] | None


def copy_choice(copy: bool | None) -> int:
    """DLPack's `copy`, as the library numbers it."""
    return 0 if copy is None else 1 if copy else 2


def as_list(values: Any) -> Sequence[int]:
    """One integer, or several in a sequence or an array."""
    values = values.tolist() if hasattr(values, "tolist") else values
    return values if isinstance(values, Sequence) else (values,)


def _axes(axis: Axes) -> Sequence[int] | None:
    return None if axis is None else as_list(axis)


def _spread(values: tuple[Any, ...]) -> Sequence[int]:
    """Both f(2, 3) and f((2, 3))."""
    return as_list(values[0]) if len(values) == 1 else values


def _is_comparable(other: object) -> bool:
    return hasattr(other, "__float__") or isinstance(other, list | tuple)


class Tensor(_native.Handle):
    """A dense, immutable array; on a parallel device, one for each replica. See `pardev.tensor`.

    Operators broadcast as NumPy's do, but convert no dtype: a Python number takes the tensor's.
    Outside any device's block, an op runs where its inputs are.
    """

    __slots__ = ()
    __hash__ = _native.Handle.__hash__
    __array_priority__ = 100  # so that NumPy's operators leave `array + tensor` to this class

    @property
    def dtype(self) -> DType:
        return DType(_native.tensor_dtype(self))

    @property
    def device(self) -> Device:
        return Device(_native.tensor_device(self))

    @property
    def shape(self) -> tuple[Any, ...]:
        """Waits for the tensor. An axis on which the replicas differ has the length None."""
        return _native.tensor_shape(self._own_part())

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_done(self) -> bool:
        """Whether the op that makes it has run or failed."""
        return _native.tensor_is_done(self)

    def wait(self) -> Self:
        """Blocks until the op that makes it has run, and raises that op's failure."""
        _native.tensor_wait(self)
        return self

    def _leaves(self) -> list[Tensor]:
        count = self.device._component_count
        if not count:
            return [self]
        return [leaf for i in range(count) for leaf in _native.tensor_part(self, i)._leaves()]

    def _own_part(self) -> Tensor:
        replica = _settings.current().replica
        if replica and self.device.replicas == replica.total:
            return self._leaves()[replica.id - self.device.first_replica]
        return self

    def _read(self) -> tuple[tuple[int, ...], bytearray]:
        values = (leaf._read_plain() for leaf in self._own_part()._leaves())
        first = next(values)
        start = self.device.first_replica
        for index, value in enumerate(values, start + 1):
            if value != first:
                raise InvalidArgumentError(
                    f"replicas {start} and {index} hold different values; use pardev.unpack"
                )
        return first

    def _read_plain(self) -> tuple[tuple[int, ...], bytearray]:
        shape = _native.tensor_shape(self)
        return shape, _native.tensor_read(self, math.prod(shape) * self.dtype.itemsize)

    def tolist(self) -> Any:
        """Nested lists. Like every read, it needs a parallel tensor's replicas to agree."""
        shape, data = self._read()
        values = decode(data, self.dtype)
        for axis in reversed(range(len(shape))):
            length = shape[axis]
            values = [values[i * length : (i + 1) * length] for i in range(math.prod(shape[:axis]))]
        return values[0]

    def item(self) -> Any:
        """The only element, as a Python number."""
        shape, data = self._read()
        if math.prod(shape) != 1:
            raise InvalidArgumentError(f"the shape is {shape}, which is not one element")
        return decode(data, self.dtype)[0]

    def numpy(self) -> Any:
        """A NumPy array of its own. `numpy.from_dlpack` shares the memory instead."""
        import numpy

        if self.dtype is DType.bfloat16:
            raise TypeError("NumPy has no bfloat16; use astype first")
        shape, data = self._read()
        return numpy.frombuffer(data, self.dtype.name).reshape(shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        import numpy

        if copy is False:
            shared = numpy.from_dlpack(self, copy=False)
            return numpy.asarray(shared, dtype, copy=False)
        return numpy.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        try:
            return _native.dlpack_device(_native.tensor_device(self._own_part()))
        except Error as error:
            raise BufferError(str(error)) from error

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """The array API's protocol. Shared memory must not be written."""
        part = self._own_part().wait()
        place = part.__dlpack_device__()
        if dl_device is not None and tuple(dl_device) != place:
            if tuple(dl_device) != (1, 0) or copy is False:
                raise BufferError(f"the tensor is on {part.device}; use its method `to` first")
            with _settings.changed(executor=None):
                part, copy = part.to("CPU:0"), True
        if stream == 0 or (stream or 0) < -1:
            raise InvalidArgumentError(f"{stream} names no stream")
        is_legacy = max_version is None or max_version[0] < 1
        try:
            return _native.to_dlpack(
                part, copy_choice(copy), is_legacy, 0 if stream is None or stream == 1 else stream
            )
        except Error as error:
            raise BufferError(str(error)) from error

    def __repr__(self) -> str:
        name = type(self).__name__
        try:
            part = self._own_part()
            values = _native.tensor_summary(part)
            return f"{name}({values}, dtype={part.dtype}, device={part.device})"
        except Error as error:
            return f"{name}(<{error.code.name}: {error}>)"

    def __format__(self, format_spec: str) -> str:
        return format(self.item(), format_spec) if format_spec else repr(self)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __len__(self) -> int:
        shape = self.shape
        if not shape or shape[0] is None:
            raise TypeError(f"a tensor of shape {shape} has no length")
        return shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    def __copy__(self) -> Tensor:
        return self

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.__copy__()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a tensor cannot be pickled; use its method `numpy`, or pardev.save")

    def __getitem__(self, key: Any) -> Tensor:
        """Integers, slices and one integer tensor, for the first axes; each acts on its own."""
        indices = key if isinstance(key, tuple) else (key,)
        if sum(isinstance(index, Tensor) for index in indices) > 1:
            raise TypeError("only one index may be a Tensor; to pair several, index x.reshape(-1)")
        result = self
        for axis, index in reversed(list(enumerate(indices))):
            if isinstance(index, slice):
                result = _slice(result, axis, index)
            elif isinstance(index, Tensor):
                result = apply("gather", result, index, axis=axis)
            elif isinstance(index, SupportsIndex) and not isinstance(index, bool):
                result = apply("gather", result, (operator.index(index), DType.int64), axis=axis)
            else:
                raise TypeError(f"an index must be an integer, slice or Tensor, not {index!r}")
        return result

    def to(self, device: Device | str) -> Tensor:
        """A copy on another device of its context."""
        if not isinstance(device, Device):
            device = self.device.context.device(device)
        return _native.copy(self, device._handle)

    def astype(self, dtype: object) -> Tensor:
        return apply("cast", self, dtype=as_dtype(dtype))

    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        return apply("reshape", self, shape=_spread(shape))

    def transpose(self, *axes: int | Sequence[int]) -> Tensor:
        return apply("transpose", self, perm=_spread(axes) or None)

    @property
    def T(self) -> Tensor:
        return self.transpose()

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return apply("sum", self, axes=_axes(axis), keepdims=keepdims)

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return apply("mean", self, axes=_axes(axis), keepdims=keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return apply("max", self, axes=_axes(axis), keepdims=keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return apply("min", self, axes=_axes(axis), keepdims=keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        return apply("argmax", self, axis=axis, keepdims=keepdims)

    def __neg__(self) -> Tensor:
        return apply("neg", self)

    def __abs__(self) -> Tensor:
        return apply("abs", self)

    def __add__(self, other: Operand) -> Tensor:
        return apply("add", self, other)

    def __radd__(self, other: float) -> Tensor:
        return apply("add", other, self)

    def __sub__(self, other: Operand) -> Tensor:
        return apply("sub", self, other)

    def __rsub__(self, other: float) -> Tensor:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return apply("mul", self, other)

    def __rmul__(self, other: float) -> Tensor:
        return apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Tensor:
        return _divide(self, self, other)

    def __rtruediv__(self, other: float) -> Tensor:
        return _divide(self, other, self)

    def __pow__(self, other: Operand) -> Tensor:
        return apply("pow", self, other)

    def __rpow__(self, other: float) -> Tensor:
        return apply("pow", other, self)

    def __matmul__(self, other: Tensor) -> Tensor:
        return apply("matmul", self, other)

    def __eq__(self, other: object) -> Tensor:  # type: ignore[override]
        return apply("equal", self, other) if _is_comparable(other) else NotImplemented

    def __ne__(self, other: object) -> Tensor:  # type: ignore[override]
        return ~(self == other) if _is_comparable(other) else NotImplemented

    def __lt__(self, other: Operand) -> Tensor:
        return apply("less", self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return apply("greater", self, other)

    def __le__(self, other: Operand) -> Tensor:
        return (self < other) | (self == other)

    def __ge__(self, other: Operand) -> Tensor:
        return (self > other) | (self == other)

    def __invert__(self) -> Tensor:
        return _choose("~", self, False, True)

    def __and__(self, other: Tensor | bool) -> Tensor:
        return _choose("&", self, other, self)

    def __or__(self, other: Tensor | bool) -> Tensor:
        return _choose("|", self, self, other)

    __rand__ = __and__
    __ror__ = __or__


Operand: TypeAlias = Tensor | float


def _divide(like: Tensor, x: Operand, y: Operand) -> Tensor:
    if like.dtype not in FLOATS:
        raise TypeError(f"/ needs floats, not {like.dtype}; use astype, or pardev.div to truncate")
    return apply("div", x, y)


def _choose(symbol: str, condition: Tensor, x: Operand, y: Operand) -> Tensor:
    for operand in condition, x, y:
        if isinstance(operand, Tensor) and operand.dtype is not DType.bool:
            raise TypeError(f"{symbol} needs bools, not {operand.dtype}")
    return apply("where", condition, x, y)


def _bound(index: Any, default: int) -> int:
    return default if index is None else max(-sys.maxsize, min(operator.index(index), sys.maxsize))


def _slice(x: Tensor, axis: int, part: slice) -> Tensor:
    step = _bound(part.step, 1)
    first, last = (0, sys.maxsize) if step > 0 else (sys.maxsize, -sys.maxsize)
    start, end = _bound(part.start, first), _bound(part.stop, last)
    return apply("slice", x, starts=[start], ends=[end], axes=[axis], steps=[step])
