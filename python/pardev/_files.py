"""safetensors and .npy files, and checkpoints. docs/files.md has their formats."""

import os
from collections.abc import Collection, Mapping
from typing import NamedTuple, Self

from . import _native, _settings
from ._data import Variable
from ._dtypes import DType, as_dtype
from ._errors import Code, InvalidArgumentError, make_error
from ._tensor import Tensor

Path = str | os.PathLike[str]


class Entry(NamedTuple):
    """One tensor of a file. Its dtype is None if pardev has no such type."""

    dtype: DType | None
    shape: tuple[int, ...]


class File:
    """An open safetensors or .npy file. Only its header is read until a tensor is loaded."""

    def __init__(self, path: Path) -> None:
        self._handle: _native.Handle | None = _native.file_open(os.fsencode(path))
        entries, metadata = _native.file_describe(self._handle)
        self.entries = {
            name: Entry(DType(dtype) if dtype else None, shape) for name, dtype, shape in entries
        }
        self.metadata = dict(metadata)

    def _opened(self) -> _native.Handle:
        if self._handle is None:
            raise make_error(Code.FAILED_PRECONDITION, "the file is closed")
        return self._handle

    def load(
        self,
        name: str | None = None,
        *,
        dtype: object = None,
        shard: bool = False,
        mmap: bool = False,
    ) -> Tensor:
        """One entry, or the only one, on the current device: mirrored, or with `shard` split.

        `dtype` is checked, and never converts. With `mmap` the file is used in place where it can
        be, and must not be written while the tensor lives.
        """
        wanted = 0 if dtype is None else as_dtype(dtype)
        return _native.load(self._opened(), name, wanted, shard, mmap)

    def close(self) -> None:
        self._handle = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def load(path: Path) -> dict[str, Tensor]:
    """Every tensor of a safetensors file, on the current device."""
    with File(path) as file:
        return {name: file.load(name) for name in file.entries}


def load_npy(path: Path, *, dtype: object = None) -> Tensor:
    with File(path) as file:
        return file.load(dtype=dtype)


def _contents(
    tensors: Mapping[str, Tensor],
    metadata: Mapping[str, str] | None = None,
    per_replica: Collection[str] = (),
) -> "_native._Contents":
    if not isinstance(tensors, Mapping):
        raise TypeError(f"expected a dict of names and tensors, not {type(tensors)}")
    if isinstance(per_replica, str):
        raise TypeError(f"per_replica must be a list of names, not {per_replica!r}")
    metadata, per_replica = dict(metadata or {}), set(per_replica)
    for text in (*tensors, *metadata, *metadata.values()):
        if not isinstance(text, str):
            raise TypeError(f"names and metadata must be strings, but one is {text!r}")
    unknown = per_replica - set(tensors)
    if unknown:
        raise InvalidArgumentError(f"per_replica names no variable: {sorted(unknown)}")
    _settings.await_executor()
    flags = bytes(name in per_replica for name in tensors)
    return tuple(tensors), tuple(tensors.values()), flags, tuple(metadata), tuple(metadata.values())


def save(
    path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, str] | None = None
) -> None:
    """Writes a safetensors file of plain tensors. An old file is replaced at once or not at all."""
    _native.save(os.fsencode(path), _contents(tensors, metadata), False)


def save_npy(path: Path, tensor: Tensor) -> None:
    _native.save(os.fsencode(path), _contents({"": tensor}), True)


def save_checkpoint(
    path: Path,
    variables: Mapping[str, Tensor],
    metadata: Mapping[str, str] | None = None,
    *,
    per_replica: Collection[str] = (),
) -> None:
    """Stores each variable once, if its replicas agree; those in `per_replica`, once a replica."""
    _native.checkpoint_save(os.fsencode(path), _contents(variables, metadata, per_replica))


def restore_checkpoint(
    path: Path,
    variables: Mapping[str, Variable],
    *,
    per_replica: Collection[str] = (),
    allow_others: bool = False,
) -> dict[str, str]:
    """Assigns every variable or none, and returns the metadata that was saved with them."""
    with File(path) as file:
        contents = _contents(variables, None, per_replica)
        _native.checkpoint_restore(file._opened(), contents, allow_others)
        return {key: text for key, text in file.metadata.items() if not key.startswith("pardev.")}
