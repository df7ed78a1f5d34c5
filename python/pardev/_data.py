"""Getting data onto devices, and variables."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Self

from . import _native, _settings
from ._context import Device
from ._dtypes import FLOATS, DType, as_dtype, as_number, encode
from ._errors import Code, Error, InvalidArgumentError, make_error
from ._native import apply, apply_many
from ._tensor import Operand, Tensor, copy_choice

_CUDA = 2  # DLPack's device type
_MAX_RANK = 8


def _gpu_of(array: Any) -> int:
    """The CUDA ordinal of its memory, or -1."""
    if not hasattr(array, "__dlpack__"):
        raise TypeError(f"expected an array with __dlpack__, not {type(array)}")
    kind, ordinal = array.__dlpack_device__()
    return ordinal if kind == _CUDA else -1


def _capsule(array: Any, stream: int) -> object:
    options = {"stream": stream} if stream else {}
    try:
        return array.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # from a producer that predates versions
        return array.__dlpack__(**options)


def host_capsule(array: Any) -> object:
    if _gpu_of(array) >= 0:
        raise InvalidArgumentError("the array is on a GPU, but must be on the host")
    return _capsule(array, 0)


def from_dlpack(array: Any, *, copy: bool | None = None) -> Tensor:
    """Another library's array on the current device, sharing its memory where it can.

    Shared memory must not change while the tensor lives. With `copy=False`, a layout or device that
    needs a copy is a BufferError.
    """
    try:
        return _native.from_dlpack(partial(_capsule, array), _gpu_of(array), copy_choice(copy))
    except Error as error:
        if copy is False and error.code == Code.FAILED_PRECONDITION:
            raise BufferError(str(error)) from error
        raise


def _flatten(data: Any) -> tuple[list[int], list[Any], set[Any]]:
    """The shape and numbers of nested lists, and the dtypes of the arrays and scalars in them."""
    shape: list[int] = []
    of_array: list[int] = []  # lists cannot show the axes after an empty one
    dtypes = set()
    level = [data]
    while True:
        for index, item in enumerate(level):
            if isinstance(item, Tensor):
                raise TypeError("a list cannot hold tensors here; use pardev.concat, or `item`")
            if hasattr(item, "dtype"):
                dtypes.add(item.dtype)
                of_array = [*shape, *item.shape]
                level[index] = item.tolist()
        lengths = {len(item) if isinstance(item, list | tuple | range) else -1 for item in level}
        if lengths <= {-1}:
            return max(shape, of_array, key=len), level, dtypes
        if len(lengths) > 1 or len(shape) == _MAX_RANK:
            raise InvalidArgumentError(f"the lists are ragged, or nested over {_MAX_RANK} deep")
        shape.extend(lengths)
        level = [inner for item in level for inner in item]


def natural_dtype(values: Sequence[Any]) -> DType:
    kinds = {type(value) for value in values}
    if kinds and all(kind.__name__ == "bool" for kind in kinds):  # NumPy's too
        return DType.bool
    if kinds and all(issubclass(kind, numbers.Integral) for kind in kinds):
        return DType.int64
    return DType.float32


def _from_lists(data: Any, dtype: DType | None) -> Tensor:
    shape, values, dtypes = _flatten(data)
    if dtype is None:
        given = sorted(set(map(as_dtype, dtypes)))
        if len(given) > 1:
            raise InvalidArgumentError(f"the lists hold {given[0]} and {given[1]}; give a dtype")
        dtype = given[0] if given else natural_dtype(values)
    for value in values:
        if not hasattr(value, "__float__"):
            raise TypeError(f"expected numbers or an array, not {type(value)}")
    exact = DType.float64 if dtype in (DType.float16, DType.bfloat16) else dtype
    result = _native.constant(exact, shape, encode(values, exact))
    return result if exact is dtype else result.astype(dtype)


def _from_array(array: Any, copy: bool | None) -> Tensor:
    try:
        return from_dlpack(array, copy=copy)
    except BufferError:
        if not hasattr(getattr(array, "dtype", None), "isnative"):
            raise
    # NumPy exports neither the other byte order, nor fields of records, nor ml_dtypes' bfloat16.
    dtype = as_dtype(array.dtype)
    native = array if array.dtype.isnative else array.byteswap()
    return _native.constant(dtype, array.shape, native.tobytes())


def tensor(data: Any, dtype: object = None) -> Tensor:
    """A copy of a number, nested lists or an array, on the current device; mirrored if parallel.

    Python's floats become float32, and its integers int64. Arrays keep their dtype, in lists too.
    """
    wanted = None if dtype is None else as_dtype(dtype)
    if isinstance(data, Tensor):
        result = replicate(data)
    elif hasattr(data, "__dlpack__"):
        result = _from_array(data, True)
    else:
        return _from_lists(data, wanted)
    return result if wanted in (None, result.dtype) else result.astype(wanted)


def _plain(data: Any) -> Tensor:
    """`data` on the host, for an op that copies it."""
    if isinstance(data, Tensor):
        return data
    settings = _settings.current()
    with _settings.changed(device=None, executor=None, parent=None, is_symbolic=False):
        if not hasattr(data, "__dlpack__"):
            return _from_lists(data, None)
        is_used_later = settings.executor is not None or settings.parent is not None
        return _from_array(data, is_used_later or None)


def replicate(data: Any) -> Tensor:
    """A copy of a plain tensor, array or lists on every replica of the current device."""
    return apply("replicate", _plain(data))


def shard(data: Any) -> Tensor:
    """Each replica's share of the rows. The first take the remainder; a share may be empty."""
    return apply("shard", _plain(data))


def pack(parts: Iterable[Any]) -> Tensor:
    """One tensor on the current parallel device, from a part for each of its components.

    Parts may differ in shape. A tensor that is on its component already is not copied.
    """
    handle = _settings.current().device
    components = Device(handle).components if handle else []
    parts = list(parts)
    if len(parts) != len(components) or not parts:
        raise InvalidArgumentError(
            f"there are {len(parts)} parts, but the current device has {len(components)} components"
        )
    for index, (part, component) in enumerate(zip(parts, components, strict=True)):
        if not isinstance(part, Tensor):
            with component:
                parts[index] = tensor(part)
        elif part.device != component and not isinstance(part, Variable):
            parts[index] = part.to(component)
    return _typed_as(parts[0], apply("pack", *parts))


def unpack(x: Tensor) -> list[Tensor]:
    """A parallel tensor's part on each component. A variable's parts are variables."""
    device = Device(_native.tensor_device(x))
    count = max(1, device._component_count)  # the library explains a plain tensor's lack
    return [_typed_as(x, apply("unpack", x, index=index)) for index in range(count)]


def as_variable(handle: Tensor) -> Variable:
    handle.__class__ = Variable
    assert isinstance(handle, Variable)
    return handle


def _typed_as(model: Tensor, result: Tensor) -> Tensor:
    return as_variable(result) if isinstance(model, Variable) else result


class Variable(Tensor):
    """A tensor whose value changes; on a parallel device, one for each replica.

    Any op takes one, and sees its value as of that op's turn. Its dtype and shape are for good.
    """

    __slots__ = ()

    def __new__(cls, initial: Any, dtype: object = None) -> Variable:
        if cls is not Variable:
            raise TypeError(f"Variable cannot be subclassed; let {cls.__name__} hold one instead")
        device = _settings.current().device
        is_there = isinstance(initial, Tensor) and (not device or initial.device == Device(device))
        if not is_there:
            initial = tensor(initial, dtype)
        elif dtype is not None:
            initial = initial.astype(dtype)
        return as_variable(apply("variable", initial))

    def __copy__(self) -> Variable:
        return as_variable(apply("variable", self))

    def _own_part(self) -> Tensor:
        part = super()._own_part()
        settings = _settings.current()
        if not settings.executor or settings.context is not self.device.context._handle:
            return part
        # The read takes its turn after the updates that are still queued.
        with _settings.changed(device=None, parent=None):
            return apply("read", part)

    def _read(self) -> tuple[tuple[int, ...], bytearray]:
        if _settings.current().is_symbolic:
            raise make_error(
                Code.FAILED_PRECONDITION,
                "a recording cannot read a variable, as later calls would keep today's value; "
                "use it in ops, or in pardev.cond",
            )
        return super()._read()

    def _value_of(self, value: Any) -> Tensor:
        if isinstance(value, Tensor):
            return value
        if hasattr(value, "__dlpack__") or isinstance(value, list | tuple | range):
            # A cast to integers would wrap or truncate, whereas lists must fit.
            given = getattr(value, "dtype", self.dtype)
            if self.dtype not in FLOATS and as_dtype(given) is not self.dtype:
                value = value.tolist()
            if _settings.current().device or _settings.current().is_symbolic:
                return tensor(value, self.dtype)
            with self.device:
                return tensor(value, self.dtype)
        if not hasattr(value, "__float__"):
            raise TypeError(f"expected a Tensor, numbers or an array, not {type(value)}")
        return apply("full", self, value=as_number(value))

    def _fill_for(self, number: float) -> Tensor:
        """Unlike `_value_of`, it gives the variable to no op, since a poisoned one is refused."""
        part = Tensor._own_part(self)
        shapes = {_native.tensor_shape(leaf) for leaf in part._leaves()}
        if len(shapes) > 1:
            return self._value_of(number)
        with part.device:
            return apply("full", shape=shapes.pop(), value=as_number(number), dtype=self.dtype)

    def read(self) -> Tensor:
        """The value now, which later updates leave alone."""
        return apply("read", self)

    def assign(self, value: Any) -> None:
        """Replaces the value. A number fills it."""
        if isinstance(value, int | float) and self.is_done and not _settings.current().is_symbolic:
            value = self._fill_for(value)
        apply_many("assign", 0, self, self._value_of(value))

    def __iadd__(self, delta: object) -> Self:
        apply_many("assign_add", 0, self, self._value_of(delta))
        return self

    def __isub__(self, delta: object) -> Self:
        return self.__iadd__(-self._value_of(delta))

    # Without these, `v *= 2` would bind the name to a tensor and leave the variable as it was.
    def __imul__(self, factor: Operand) -> Self:
        self.assign(self * factor)
        return self

    def __itruediv__(self, divisor: Operand) -> Self:
        self.assign(self / divisor)
        return self

    def __ipow__(self, exponent: Operand) -> Self:
        self.assign(self**exponent)
        return self

    def __imatmul__(self, matrix: Tensor) -> Self:
        self.assign(self @ matrix)
        return self

    def __iand__(self, other: Tensor | bool) -> Self:
        self.assign(self & other)
        return self

    def __ior__(self, other: Tensor | bool) -> Self:
        self.assign(self | other)
        return self
