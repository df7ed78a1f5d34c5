"""A pytest plugin: a test that takes `mirror` runs on several replica counts, sync and async.

    def test_mean(mirror):
        assert_close(pardev.allreduce(pardev.ones(3), "mean"), [1, 1, 1])

`@pytest.mark.mirrored(replicas=[2, 4], modes=["sync"], devices="gpu:*")` changes the runs.
"""

import contextlib
import itertools
import math
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from . import _settings
from ._collectives import assert_mirrored
from ._context import Context, Device, Executor, choose
from ._data import tensor
from ._dtypes import FLOATS, DType, decode
from ._tensor import Tensor

__all__ = ["assert_close", "assert_mirrored", "mirror"]

_MODES = ("sync", "async")
_COLLECTIVE_SECONDS = 10


def _options(
    replicas: Any = (1, 2, 3, 8), modes: Any = _MODES, devices: str | None = None
) -> list[tuple[int, str, str | None]]:
    modes = [modes] if isinstance(modes, str) else modes
    counts = [replicas] if isinstance(replicas, int) else replicas
    for mode in modes:
        choose("a mode", mode, _MODES)
    return [(count, mode, devices) for count in counts for mode in modes]


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "mirrored(replicas, modes, devices): what the fixture `mirror` runs a test on"
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "_mirror_run" not in metafunc.fixturenames:
        return
    marker = metafunc.definition.get_closest_marker("mirrored")
    runs = _options(*marker.args, **marker.kwargs) if marker else _options()
    metafunc.parametrize("_mirror_run", runs, ids=[f"{count}x{mode}" for count, mode, _ in runs])


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> Generator[None, object, object]:
    result = yield
    # So that a queued op's failure is the test's, and not its teardown's.
    if "_mirror_run" in pyfuncitem.fixturenames:
        _settings.await_executor()
    return result


@pytest.fixture
def mirror(_mirror_run: tuple[int, str, str | None]) -> Iterator[Device]:
    """A parallel device in a new context. The test runs in its block."""
    count, mode, spec = _mirror_run
    with Context(cpus=count, collective_seconds=_COLLECTIVE_SECONDS) as context:
        components = itertools.cycle(context.devices(spec or "cpu:*"))
        device = context.parallel(itertools.islice(components, count))
        with device, Executor() if mode == "async" else contextlib.nullcontext():
            yield device


def _is_close(got: float, wanted: float, tolerance: float) -> bool:
    if got == wanted or (math.isnan(got) and math.isnan(wanted)):
        return True
    return math.isfinite(wanted) and abs(got - wanted) <= tolerance * (1 + abs(wanted))


def _values(leaf: Tensor) -> tuple[tuple[int, ...], list[Any]]:
    shape, data = leaf._read_plain()
    return shape, decode(data, leaf.dtype)


def assert_close(x: Tensor, expected: Any, tolerance: float = 1e-6) -> None:
    """Every replica of `x` has the shape and values of `expected`, or of its own part of that.

    A float passes within `tolerance * (1 + abs(expected))`, and NaN equals NaN.
    """
    __tracebackhide__ = True
    if not isinstance(x, Tensor):
        raise TypeError(f"expected a Tensor, not {type(x)}")
    is_float = x.dtype in FLOATS
    if not isinstance(expected, Tensor):
        # In a dtype that holds it: a cast to that of `x` could make it equal.
        widest = DType.float64 if is_float else DType.int64 if x.dtype is DType.bool else x.dtype
        with _settings.changed(device=None, executor=None, parent=None):
            expected = tensor(expected, None if hasattr(expected, "dtype") else widest)
    x = x._own_part()
    parts, wanted_parts = x._leaves(), expected._own_part()._leaves()
    if len(wanted_parts) not in (1, len(parts)):
        raise AssertionError(f"there are {len(parts)} replicas, not {len(wanted_parts)}")
    running = _settings.current().replica
    first = running.id if running else x.device.first_replica
    for replica, (part, wanted_part) in enumerate(zip(parts, itertools.cycle(wanted_parts)), first):
        (shape, values), (wanted_shape, wanted_values) = _values(part), _values(wanted_part)
        if shape != wanted_shape:
            raise AssertionError(f"replica {replica}: the shape is {shape}, not {wanted_shape}")
        for index, (got, wanted) in enumerate(zip(values, wanted_values, strict=True)):
            if not _is_close(got, wanted, tolerance if is_float else 0):
                raise AssertionError(f"replica {replica}: element {index} is {got}, not {wanted}")
