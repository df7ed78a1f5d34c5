"""Files from NumPy and safetensors through libpardev, and back: interchange.py LIBRARY CHECK.

It calls the library directly, so a mistake in reading cannot cancel one in writing.
"""

import ctypes
import itertools
import sys
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

SIGNATURES: dict[str, tuple[Any, ...]] = {
    "context_create": (c_void_p, c_void_p, c_void_p),
    "context_device": (c_void_p, c_void_p, c_int),
    "scope_open": (c_void_p, c_void_p),
    "error_message": (c_char_p, c_void_p),
    "dtype_name": (c_char_p, c_int),
    "dtype_from_name": (c_int, c_char_p),
    "constant": (c_void_p, c_void_p, c_int, c_int, POINTER(c_int64), c_char_p),
    "tensor_dtype": (c_int, c_void_p),
    "tensor_shape": (c_void_p, c_void_p, c_void_p, c_void_p),
    "tensor_read": (c_void_p, c_void_p, c_void_p, c_size_t),
    "file_open": (c_void_p, c_char_p, c_void_p),
    "file_close": (None, c_void_p),
    "file_metadata": (c_char_p, c_void_p, c_char_p),
    "load": (c_void_p, c_void_p, c_void_p, c_char_p, c_void_p),
    "save_npy": (c_void_p, c_char_p, c_void_p, c_void_p),
    "save_safetensors": (c_void_p, c_char_p, c_void_p, c_void_p, c_int, c_void_p),
}
DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
SHAPES = [(), (0,), (3,), (2, 0, 3), (5, 70), (2, 3, 4), (2, 1, 2, 1, 3, 1, 2, 2)]
AWKWARD = 'q"\\\n\x1b\x7f %s \u00e9\u20ac\U0001f642'


class SaveOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("limit", c_void_p),
        ("keys", POINTER(c_char_p)),
        ("values", POINTER(c_char_p)),
        ("key_count", c_int),
    )


class Pardev:
    def __init__(self, library: str) -> None:
        self.library = ctypes.CDLL(library)
        context = c_void_p()
        self.check("context_create", None, byref(context))
        self.cpu = self.call("context_device", context, 0)

    def call(self, name: str, *arguments: Any) -> Any:
        function = self.library[f"pdv_{name}"]
        function.restype, *function.argtypes = SIGNATURES[name]
        return function(*arguments)

    def check(self, name: str, *arguments: Any) -> None:
        if error := self.call(name, *arguments):
            raise RuntimeError(self.call("error_message", error).decode())

    def open(self, path: str) -> c_void_p:
        file = c_void_p()
        self.check("file_open", path.encode(), byref(file))
        return file

    def load(self, path: str, name: str = "") -> Any:
        file = self.open(path)
        tensor = self.call("load", self.call("scope_open", self.cpu), file, name.encode(), None)
        self.call("file_close", file)
        rank, dims = c_int(), (c_int64 * 8)()
        self.check("tensor_shape", tensor, byref(rank), dims)
        dtype = self.call("dtype_name", self.call("tensor_dtype", tensor)).decode()
        array = np.empty(dims[: rank.value], dtype)
        self.check("tensor_read", tensor, array.ctypes.data, array.nbytes)
        return array

    def tensor(self, array: Any, dtype: str = "") -> Any:
        number = self.call("dtype_from_name", (dtype or array.dtype.name).encode())
        dims = (c_int64 * 8)(*array.shape)
        scope = self.call("scope_open", self.cpu)
        return self.call("constant", scope, number, array.ndim, dims, array.tobytes())

    def save(self, path: str, tensors: dict[str, Any], metadata: dict[str, str]) -> None:
        def texts(items: Any) -> Any:
            return (c_char_p * len(items))(*(item.encode() for item in items))

        keys, values = texts(metadata), texts(metadata.values())
        options = SaveOptions(ctypes.sizeof(SaveOptions), None, keys, values, len(metadata))
        handles = (c_void_p * len(tensors))(*tensors.values())
        self.check(
            "save_safetensors", path.encode(), texts(tensors), handles, len(tensors), byref(options)
        )


def samples() -> dict[str, Any]:
    """Random bits, so NaNs and their payloads too."""
    random = np.random.default_rng(1)
    arrays = {}
    for dtype, shape in itertools.product(map(np.dtype, DTYPES), SHAPES):
        count = int(np.prod(shape)) * dtype.itemsize
        bits = random.integers(2 if dtype.kind == "b" else 256, size=count, dtype=np.uint8)
        arrays[f"{dtype}{shape}{AWKWARD}"] = np.frombuffer(bits.tobytes(), dtype).reshape(shape)
    return arrays


def expect_same(got: Any, wanted: Any) -> None:
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), (got, wanted)
    assert got.tobytes() == wanted.tobytes(), (got, wanted)


def expect_refused(pardev: Pardev, cause: str, path: str, name: str = "") -> None:
    message = ""
    try:
        pardev.load(path, name)
    except RuntimeError as error:
        message = str(error)
    assert cause in message and path in message, message


def check_npy(pardev: Pardev) -> None:
    for array in samples().values():
        for order, endian, version in itertools.product("CF", "<>", (1, 2, 3)):
            with open("theirs.npy", "wb") as file:
                stored = array.astype(array.dtype.newbyteorder(endian), order=order)
                np.lib.format.write_array(file, stored, version=(version, 0))
            expect_same(pardev.load("theirs.npy"), array)
        pardev.check("save_npy", b"ours.npy", pardev.tensor(array), None)
        expect_same(np.load("ours.npy"), array)
        assert (Path("ours.npy").stat().st_size - array.nbytes) % 64 == 0

    bits = np.array([0x3F80, 0xC000], np.uint16)
    pardev.check("save_npy", b"raw.npy", pardev.tensor(bits, "bfloat16"), None)
    expect_same(np.load("raw.npy").view(np.uint16), bits)
    expect_refused(pardev, "raw elements", "raw.npy")

    fields = [("a]'\u00e9", "f4", (2,)), ("b", [("c", "i1")])]
    for dtype in ("O", "U3", "S3", "c8", "M8[s]", np.longdouble, fields):
        np.save("other.npy", np.zeros(2, dtype))
        expect_refused(pardev, "which pardev lacks", "other.npy")
    np.savez("archive.npz", bits)
    expect_refused(pardev, ".npz", "archive.npz")


def check_safetensors(pardev: Pardev) -> None:
    arrays = samples()
    metadata = {"format": "pt", AWKWARD: AWKWARD, "": ""}
    safetensors.numpy.save_file({**arrays, "complex": np.zeros(2, "c8")}, "theirs", metadata)
    for name, array in arrays.items():
        expect_same(pardev.load("theirs", name), array)
    expect_refused(pardev, '"C64"', "theirs", "complex")
    for key, value in metadata.items():
        assert pardev.call("file_metadata", pardev.open("theirs"), key.encode()) == value.encode()

    pardev.save("ours", {name: pardev.tensor(array) for name, array in arrays.items()}, metadata)
    with safetensors.safe_open("ours", "numpy") as file:
        assert file.metadata() == metadata and sorted(file.keys()) == sorted(arrays)
        for name, array in arrays.items():
            expect_same(file.get_tensor(name), array)

    bits = np.array([0x3F80, 0xC000], np.uint16)
    pardev.save("brain", {"x": pardev.tensor(bits, "bfloat16")}, {})
    wanted = [("x", {"dtype": "BF16", "shape": [2], "data": bits.tobytes()})]
    got = safetensors.deserialize(Path("brain").read_bytes())  # type: ignore[no-untyped-call]
    assert got == wanted

    pardev.save("empty", {}, {})
    assert safetensors.numpy.load_file("empty") == {}


if __name__ == "__main__":
    {"npy": check_npy, "safetensors": check_safetensors}[sys.argv[2]](Pardev(sys.argv[1]))
