"""Data parallelism: an op on a parallel device runs on all of its replicas, each on its own thread.

with pardev.parallel("cpu:0,cpu:0"):
    x = pardev.shard([1.0, 2.0, 3.0])
    print(pardev.allreduce((x * x).sum()))
"""

import atexit as _atexit
import os as _os
import threading as _threading

from . import _load  # noqa: F401, first so that it can explain a failure

# isort: split
from . import _context, _errors, _native, _settings
from ._cluster import Cluster
from ._collectives import (
    allgather,
    allreduce,
    allreduce_,
    alltoall,
    assert_mirrored,
    barrier,
    broadcast,
    broadcast_,
    join,
    recv,
    reducescatter,
    send,
)
from ._context import (
    Context,
    Device,
    Executor,
    current_context,
    default_context,
    device,
    devices,
    load_plugin,
    parallel,
)
from ._data import Variable, from_dlpack, pack, replicate, shard, tensor, unpack
from ._dtypes import DType
from ._errors import Code, DeadlineExceededError, Error, InvalidArgumentError, NotFoundError
from ._files import Entry, File, load, load_npy, restore_checkpoint, save, save_checkpoint, save_npy
from ._function import Function, cond, function, while_loop
from ._gradients import gradients, mean_gradients
from ._ops import (
    apply_adam,
    apply_sgd,
    arange,
    broadcast_to,
    check,
    concat,
    cross_entropy,
    div,
    exp,
    full,
    full_like,
    gather,
    gelu,
    layer_norm,
    log,
    log_softmax,
    matmul,
    maximum,
    minimum,
    ones,
    op,
    op_many,
    random_normal,
    random_uniform,
    relu,
    replica_count,
    replica_id,
    scatter_add,
    sigmoid,
    size,
    softmax,
    sqrt,
    stop_gradient,
    tanh,
    where,
    zeros,
)
from ._replicas import poll, replica, replicas
from ._settings import timeout
from ._tensor import Tensor
from ._trace import Trace

__version__ = _native.version

bool = DType.bool
int8 = DType.int8
int16 = DType.int16
int32 = DType.int32
int64 = DType.int64
uint8 = DType.uint8
uint16 = DType.uint16
uint32 = DType.uint32
uint64 = DType.uint64
float16 = DType.float16
bfloat16 = DType.bfloat16
float32 = DType.float32
float64 = DType.float64

# Without `bool`, which a star import would take from the builtins.
__all__ = [
    "Cluster",
    "Code",
    "Context",
    "DType",
    "DeadlineExceededError",
    "Device",
    "Entry",
    "Error",
    "Executor",
    "File",
    "Function",
    "InvalidArgumentError",
    "NotFoundError",
    "Tensor",
    "Trace",
    "Variable",
    "allgather",
    "allreduce",
    "allreduce_",
    "alltoall",
    "apply_adam",
    "apply_sgd",
    "arange",
    "assert_mirrored",
    "barrier",
    "bfloat16",
    "broadcast",
    "broadcast_",
    "broadcast_to",
    "check",
    "concat",
    "cond",
    "cross_entropy",
    "current_context",
    "default_context",
    "device",
    "devices",
    "div",
    "exp",
    "float16",
    "float32",
    "float64",
    "from_dlpack",
    "full",
    "full_like",
    "function",
    "gather",
    "gelu",
    "gradients",
    "int8",
    "int16",
    "int32",
    "int64",
    "join",
    "layer_norm",
    "load",
    "load_npy",
    "load_plugin",
    "log",
    "log_softmax",
    "matmul",
    "maximum",
    "mean_gradients",
    "minimum",
    "ones",
    "op",
    "op_many",
    "pack",
    "parallel",
    "poll",
    "random_normal",
    "random_uniform",
    "recv",
    "reducescatter",
    "relu",
    "replica",
    "replica_count",
    "replica_id",
    "replicas",
    "replicate",
    "restore_checkpoint",
    "save",
    "save_checkpoint",
    "save_npy",
    "scatter_add",
    "send",
    "shard",
    "sigmoid",
    "size",
    "softmax",
    "sqrt",
    "stop_gradient",
    "tanh",
    "tensor",
    "timeout",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "unpack",
    "where",
    "while_loop",
    "zeros",
]

for _public in map(globals().get, __all__):
    if isinstance(_public, type):
        _public.__module__ = __name__  # as tracebacks and messages name them

_native.bind(
    Tensor,
    DType,
    _errors.make_error,
    _settings.current,
    lambda: default_context()._handle,
    _threading.main_thread().ident or 0,
)
_atexit.register(_native.at_exit)
_os.register_at_fork(after_in_child=_context.start_afresh_in_child)
