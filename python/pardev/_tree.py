"""Tensors within nested lists, tuples and dicts."""

from collections.abc import Iterator
from typing import Any

from ._tensor import Tensor

_TENSOR = object()


def _outline(tree: Any, tensors: list[Tensor]) -> Any:
    if isinstance(tree, Tensor):
        tensors.append(tree)
        return _TENSOR
    if isinstance(tree, dict):
        return dict, tuple((key, _outline(item, tensors)) for key, item in tree.items())
    if isinstance(tree, list | tuple):
        return type(tree), tuple(_outline(item, tensors) for item in tree)
    # With its type and text, so that 1, 1.0 and True differ, as do 0.0 and -0.0.
    return None, (tree, type(tree), repr(tree) if isinstance(tree, float) else "")


def flatten(tree: Any) -> tuple[list[Tensor], Any]:
    """The tensors in order, and an outline of all else."""
    tensors: list[Tensor] = []
    return tensors, _outline(tree, tensors)


def others(outline: Any) -> list[Any]:
    """What it holds that is no tensor."""
    if outline is _TENSOR:
        return []
    kind, content = outline
    if kind is None:
        return [content[0]]
    return [leaf for item in content for leaf in others(item[1] if kind is dict else item)]


def rebuild(outline: Any, tensors: Iterator[Tensor]) -> Any:
    if outline is _TENSOR:
        return next(tensors)
    kind, content = outline
    if kind is None:
        return content[0]
    if kind is dict:
        return {key: rebuild(item, tensors) for key, item in content}
    items = [rebuild(item, tensors) for item in content]
    return kind._make(items) if hasattr(kind, "_make") else kind(items)
