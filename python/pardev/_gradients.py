"""Gradients, in reverse mode. docs/gradients.md has their rules."""

from collections.abc import Callable
from typing import TypeVar

from . import _native, _settings, _tree
from ._errors import InvalidArgumentError
from ._tensor import Tensor

T = TypeVar("T")


def _differentiate(
    function: Callable[[], Tensor], wrt: T, is_mean: bool, group: int
) -> tuple[Tensor, T]:
    tensors, outline = _tree.flatten(wrt)
    if not tensors:
        raise InvalidArgumentError("there is no tensor to differentiate by")
    for other in _tree.others(outline):
        if other is not None:  # it would come back as if it were its own gradient
            raise TypeError(f"only a tensor can be differentiated by, not {type(other)}")
    outer = _settings.current()
    context = outer.context or tensors[0].device.context._handle
    tape = _native.watch(context, outer.parent, tuple(tensors))
    callees = set() if outer.callees is None else outer.callees
    try:
        with _settings.changed(context=context, parent=tape, callees=callees):
            *results, value = _native.gradients(function(), tuple(tensors), is_mean, group)
    finally:
        _native.scope_close(tape)
    return value, _tree.rebuild(outline, iter(results))


def gradients(function: Callable[[], Tensor], wrt: T) -> tuple[Tensor, T]:
    """Calls `function`, and returns its result and the gradients of that result's sum.

    `wrt` is a float tensor or variable, or lists, tuples and dicts of them; the gradients come back
    in the same form. Each replica gets those of its own parts.
    """
    return _differentiate(function, wrt, False, 0)


def mean_gradients(function: Callable[[], Tensor], wrt: T, *, group: int = 0) -> tuple[Tensor, T]:
    """`gradients` for data-parallel training: `function` returns a loss for each example.

    Every replica gets the mean over all replicas' examples, and the gradients of that mean.
    """
    return _differentiate(function, wrt, True, group)
