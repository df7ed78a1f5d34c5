"""The built-in ops that are not operators or methods. docs/ops.md has their rules."""

import operator
from collections.abc import Iterable, Sequence

from . import _native
from ._data import Variable, natural_dtype
from ._dtypes import DType, as_dtype, as_number
from ._native import apply, apply_many
from ._tensor import Operand, Tensor, as_list

Shape = int | Sequence[int]

_MESSAGE_BYTES = 95


def op(name: str, /, *inputs: Operand, **attrs: object) -> Tensor:
    """Runs any op of one output by name, such as a plugin's. Keywords are its attributes."""
    return _native.apply(name, *inputs, **attrs)


def op_many(name: str, outputs: int, /, *inputs: Operand, **attrs: object) -> list[Tensor]:
    """The same as `op`, for any other number of outputs."""
    return _native.apply_many(name, outputs, *inputs, **attrs)


def _dtype_for(dtype: object, *values: float) -> DType:
    return natural_dtype(values) if dtype is None else as_dtype(dtype)


def full(shape: Shape, value: float, dtype: object = None) -> Tensor:
    """The dtype defaults to the one that `tensor` would give the value."""
    dtype = getattr(value, "dtype", None) if dtype is None else dtype
    return apply(
        "full", shape=as_list(shape), value=as_number(value), dtype=_dtype_for(dtype, value)
    )


def full_like(like: Tensor, value: float) -> Tensor:
    """It has the shape of `like` on each replica."""
    return apply("full", like, value=as_number(value))


def zeros(shape: Shape, dtype: object = DType.float32) -> Tensor:
    return full(shape, 0.0, dtype)


def ones(shape: Shape, dtype: object = DType.float32) -> Tensor:
    return full(shape, 1.0, dtype)


def arange(
    start: float, stop: float | None = None, step: float = 1, dtype: object = None
) -> Tensor:
    if stop is None:
        start, stop = 0, start
    dtype = _dtype_for(dtype, start, stop, step)
    return apply("arange", start=start, stop=stop, step=step, dtype=dtype)


def _int64(value: Tensor | int) -> object:
    return value if isinstance(value, Tensor) else (value, DType.int64)


def _random(
    name: str, shape: Shape, seed: int, counter: Tensor | int, per_replica: bool, dtype: object
) -> Tensor:
    signed_seed = (operator.index(seed) + 2**63) % 2**64 - 2**63
    return apply(
        name,
        _int64(counter),
        shape=as_list(shape),
        seed=signed_seed,
        per_replica=per_replica,
        dtype=_dtype_for(dtype, 0.0),
    )


def random_uniform(
    shape: Shape,
    *,
    seed: int,
    counter: Tensor | int = 0,
    per_replica: bool = False,
    dtype: object = DType.float32,
) -> Tensor:
    """Floats in [0, 1): a pure function of `seed`, `counter` and, if asked, the replica."""
    return _random("random_uniform", shape, seed, counter, per_replica, dtype)


def random_normal(
    shape: Shape,
    *,
    seed: int,
    counter: Tensor | int = 0,
    per_replica: bool = False,
    dtype: object = DType.float32,
) -> Tensor:
    """As `random_uniform`, with mean 0 and variance 1."""
    return _random("random_normal", shape, seed, counter, per_replica, dtype)


def replica_id() -> Tensor:
    """Each replica's number, as an int64 tensor."""
    return apply("replica_id")


def replica_count() -> Tensor:
    return apply("replica_count")


def size(x: Tensor, axis: int | None = None) -> Tensor:
    """Each replica's own number of elements, or length of one axis."""
    return apply("size", x, axis=axis)


def stop_gradient(x: Tensor) -> Tensor:
    """The value, as a constant that no gradient passes through."""
    return apply("stop_gradient", x)


def exp(x: Tensor) -> Tensor:
    return apply("exp", x)


def log(x: Tensor) -> Tensor:
    return apply("log", x)


def sqrt(x: Tensor) -> Tensor:
    return apply("sqrt", x)


def tanh(x: Tensor) -> Tensor:
    return apply("tanh", x)


def sigmoid(x: Tensor) -> Tensor:
    return apply("sigmoid", x)


def relu(x: Tensor) -> Tensor:
    return apply("relu", x)


def gelu(x: Tensor) -> Tensor:
    return apply("gelu", x)


def div(x: Operand, y: Operand) -> Tensor:
    """Integers truncate toward zero."""
    return apply("div", x, y)


def maximum(x: Operand, y: Operand) -> Tensor:
    return apply("maximum", x, y)


def minimum(x: Operand, y: Operand) -> Tensor:
    return apply("minimum", x, y)


def where(condition: Tensor | bool, x: Operand, y: Operand) -> Tensor:
    mask = condition if isinstance(condition, Tensor) else (condition, DType.bool)
    if isinstance(x, Tensor) or isinstance(y, Tensor):
        return apply("where", mask, x, y)
    dtype = natural_dtype([x, y])
    return apply("where", mask, (x, dtype), (y, dtype))


def broadcast_to(x: Tensor, shape: Shape) -> Tensor:
    return apply("broadcast_to", x, shape=as_list(shape))


def concat(parts: Iterable[Tensor], axis: int = 0) -> Tensor:
    return apply("concat", *parts, axis=axis)


def gather(x: Tensor, indices: Tensor | int, axis: int = 0) -> Tensor:
    """NumPy's `take`."""
    return apply("gather", x, _int64(indices), axis=axis)


def scatter_add(x: Tensor, indices: Tensor | int, updates: Tensor, axis: int = 0) -> Tensor:
    """`x` plus `updates`, each added where `gather` would have read it."""
    return apply("scatter_add", x, _int64(indices), updates, axis=axis)


def matmul(a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    """Transposing the last two axes is free here."""
    return apply("matmul", a, b, transpose_a=transpose_a, transpose_b=transpose_b)


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    return apply("softmax", x, axis=axis)


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    return apply("log_softmax", x, axis=axis)


def layer_norm(x: Tensor, scale: Tensor, bias: Tensor, epsilon: float = 1e-5) -> Tensor:
    return apply("layer_norm", x, scale, bias, epsilon=epsilon)


def cross_entropy(logits: Tensor, labels: Tensor | int) -> Tensor:
    """One loss a row."""
    return apply("cross_entropy", logits, _int64(labels))


def _float64(value: Operand) -> object:
    return value if isinstance(value, Tensor) else (value, DType.float64)


def apply_sgd(variable: Variable, gradient: Tensor, learning_rate: Operand) -> None:
    apply_many("apply_sgd", 0, variable, gradient, _float64(learning_rate))


def apply_adam(
    variable: Variable,
    m: Variable,
    v: Variable,
    gradient: Tensor,
    learning_rate: Operand,
    step: Tensor | int,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
) -> None:
    """The moments `m` and `v` start as zeros, and `step` counts from 1."""
    inputs = variable, m, v, gradient, _float64(learning_rate), _int64(step)
    apply_many("apply_adam", 0, *inputs, beta1=beta1, beta2=beta2, epsilon=epsilon)


def check(condition: Tensor, message: str | None = None) -> None:
    """Fails unless every bool is true. Unlike `assert`, it is an op: it is queued and recorded."""
    cut = message and message.encode()[:_MESSAGE_BYTES].decode(errors="ignore")
    apply_many("assert", 0, condition, message=cut)
