"""The types of elements, and their bytes."""

import array
import enum
import struct
from collections.abc import Sequence
from typing import Any

from ._errors import InvalidArgumentError


class DType(enum.IntEnum):
    """Wherever one is wanted, its name or NumPy's or PyTorch's dtype will do too."""

    bool = 1
    int8 = 2
    int16 = 3
    int32 = 4
    int64 = 5
    uint8 = 6
    uint16 = 7
    uint32 = 8
    uint64 = 9
    float16 = 10
    bfloat16 = 11
    float32 = 12
    float64 = 13

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"pardev.{self.name}"

    def __format__(self, format_spec: str) -> str:
        return format(self.name, format_spec)

    @property
    def itemsize(self) -> int:
        return struct.calcsize("=" + _FORMATS[self])


# In the notation of `struct`, which has no bfloat16.
_FORMATS = dict(zip(DType, "?bhiqBHIQeHfd", strict=True))
FLOATS = frozenset({DType.float16, DType.bfloat16, DType.float32, DType.float64})


def as_dtype(dtype: object) -> DType:
    if isinstance(dtype, DType):
        return dtype
    name = dtype.__name__ if isinstance(dtype, type) else getattr(dtype, "name", None) or str(dtype)
    name = name.removeprefix("torch.")
    if dtype is float or dtype is int:  # as for their values
        return DType.float32 if dtype is float else DType.int64
    if name not in DType.__members__:
        raise InvalidArgumentError(f"{dtype!r} is not one of: {', '.join(DType.__members__)}")
    return DType[name]


def as_number(value: float) -> float:
    """For an attribute that takes a number, and so no bool."""
    return int(value) if isinstance(value, bool) else value


def encode(values: Sequence[Any], dtype: DType) -> bytes:
    """For any dtype but the 16-bit floats."""
    if dtype in FLOATS:  # `struct` would refuse what rounds to infinity
        return array.array(_FORMATS[dtype], values).tobytes()
    try:
        return struct.pack(f"={len(values)}{_FORMATS[dtype]}", *values)
    except (struct.error, OverflowError) as error:
        raise InvalidArgumentError(f"the values are not all {dtype}: {error}") from None


def decode(data: bytearray, dtype: DType) -> list[Any]:
    values = struct.unpack(f"={len(data) // dtype.itemsize}{_FORMATS[dtype]}", data)
    if dtype is not DType.bfloat16:
        return list(values)
    widened = encode([bits << 16 for bits in values], DType.uint32)
    return decode(bytearray(widened), DType.float32)
