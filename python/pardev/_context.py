"""Contexts, their devices, and executors."""

from __future__ import annotations

import array
import contextlib
import os
import threading
from collections.abc import Callable, Iterable
from typing import Literal, NoReturn, ParamSpec, Self, TypeVar

from . import _native, _replicas, _settings
from ._errors import Error, InvalidArgumentError

P = ParamSpec("P")
T = TypeVar("T")

_LAYOUTS = ("core", "numa_node", "unpinned")
_COPY_POLICIES = {"silent": 0, "explicit": 2}
_NO_GPUS = -1


def choose(what: str, value: str, choices: Iterable[str]) -> int:
    """The position of `value` among `choices`."""
    names = list(choices)
    if value not in names:
        raise InvalidArgumentError(f"{what} is {value!r}, but must be one of: {', '.join(names)}")
    return names.index(value)


class _Local:
    """Stands for something in this process, so a copy is the thing itself."""

    __slots__ = ()

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} cannot be pickled; each process makes its own")


class Context(_Local):
    """Owns devices, ops and threads. Most programs need only the default one.

    As a `with` block it is the current context, and is closed at the end; but one that is lent, by
    `Device.context`, `current_context` or `default_context`, stays open. Otherwise it closes when
    its last device and tensor are gone. Any more `cpus` or `gpus` than exist share them in turn.
    """

    __slots__ = ("_handle", "_is_lent")

    def __init__(
        self,
        *,
        cpus: int | None = None,
        gpus: int | None = None,
        cpu_layout: Literal["core", "numa_node", "unpinned"] = "core",
        copy_policy: Literal["silent", "explicit"] = "silent",
        collective_seconds: float = 300,
        gpu_tf32: bool = False,
    ) -> None:
        if (cpus is not None and cpus < 1) or (gpus is not None and gpus < 0):
            raise InvalidArgumentError("cpus must be 1 or more, and gpus 0 or more")
        if not collective_seconds > 0:
            raise InvalidArgumentError("collective_seconds must be more than 0")
        choose("copy_policy", copy_policy, _COPY_POLICIES)
        self._is_lent = False
        self._handle = _native.context_create(
            cpus or 0,
            _NO_GPUS if gpus == 0 else gpus or 0,
            choose("cpu_layout", cpu_layout, _LAYOUTS),
            _COPY_POLICIES[copy_policy],
            collective_seconds,
            gpu_tf32,
        )

    @classmethod
    def _of(cls, handle: _native.Handle) -> Self:
        self = cls.__new__(cls)
        self._handle, self._is_lent = handle, True
        return self

    def devices(self, spec: str | None = None) -> list[Device]:
        """All devices, or those of a spec such as "gpu:*", "cpu:0-3" or "auto"."""
        return [Device(handle) for handle in _native.devices(self._handle, spec)]

    def device(self, name: str) -> Device:
        """The first device that matches a name in any spelling, such as "cpu:1"."""
        return self.devices(self._name_of(name))[0]

    def parallel(
        self, components: str | Iterable[Device | str] = "auto", *, name: str | None = None
    ) -> Device:
        """A new parallel device, with a thread for each component. Components may repeat.

        It and its threads last until `Device.remove`, or until the context closes.
        """
        return Device(_native.parallel_create(self._handle, self._spec_of(components), name))

    def _spec_of(self, components: str | Iterable[Device | str]) -> str:
        is_list = isinstance(components, Iterable) and not isinstance(components, str)
        return ",".join(map(self._name_of, components if is_list else [components]))

    def _name_of(self, component: object) -> str:
        if isinstance(component, str):
            return component
        if not isinstance(component, Device):
            raise TypeError(f'expected a Device or a name such as "cpu:0", not {component!r}')
        if component.context != self:
            raise InvalidArgumentError(f"{component} belongs to another context")
        return component.name

    def load_plugin(self, path: str | os.PathLike[str]) -> None:
        """Adds the devices, ops and kernels of a shared library."""
        _native.plugin_load(self._handle, os.fsencode(path))

    def close(self) -> None:
        """Waits for queued work and ends every thread. Tensors stay readable.

        Ctrl-C or a `timeout` ends the wait, and leaves that work to finish alone.
        """
        _replicas.refuse_on_replica("close a context")
        _native.context_close(self._handle)

    def __enter__(self) -> Self:
        _settings.push_context(self, self._handle)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        _settings.pop(self)
        if self._is_lent:
            return
        if kind is None:
            self.close()
        else:  # Work that is stuck must not hold up the exception, nor another error replace it.
            _native.context_drop(self._handle)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Context) and self._handle is other._handle

    def __hash__(self) -> int:
        return hash(self._handle)


class Device(_Local):
    """As a `with` block, it is where the ops of this thread or task run.

    On a cluster, `replicas` counts those of every process. Those here start at `first_replica`, and
    are the ones that `components`, `run` and `attach` have.
    """

    __slots__ = (
        "_component_count",
        "_handle",
        "context",
        "description",
        "first_replica",
        "name",
        "replicas",
        "type",
    )

    def __init__(self, handle: _native.Handle) -> None:
        """Devices come from `pardev.device`, `pardev.parallel` or a Context."""
        context, name, kind, text, replicas, first, components = _native.device_describe(handle)
        self._handle = handle
        self._component_count = components
        self.context = Context._of(context)
        self.name = name
        self.type = kind
        self.description = text
        self.replicas = replicas
        self.first_replica = first

    @property
    def components(self) -> list[Device]:
        """The devices that this one wraps."""
        indices = range(self._component_count)
        return [Device(_native.device_component(self._handle, i)) for i in indices]

    def run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> list[T]:
        """Calls `function` on each replica's thread, and returns their results in order.

        Ops in it run on that replica's component, and take its part of any parallel tensor. An
        exception cancels the other replicas and is raised here, with the attribute `replica`.
        """
        return _replicas.run(self._handle, lambda: function(*args, **kwargs))

    def attach(self, replica: int) -> contextlib.AbstractContextManager[None]:
        """A block in which this thread is a replica. It starts once each replica has a thread."""
        return _replicas.attach(self._handle, replica)

    def group(self, replicas: Iterable[int]) -> int:
        """Makes a subset of the replicas, for the `group` argument of collectives."""
        return _native.group_create(self._handle, array.array("i", replicas).tobytes())

    def remove(self) -> None:
        """Takes the device out of its context. Its threads end when its last tensor is gone."""
        _native.device_remove(self._handle)

    def __enter__(self) -> Self:
        _settings.push_context(self, self.context._handle, device=self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        _settings.pop(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and (self.name, self.context) == (
            other.name,
            other.context,
        )

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name.rpartition("/device:")[2]

    def __repr__(self) -> str:
        over = ", ".join(str(component) for component in self.components)
        return f"<pardev.Device {self} over {over}>" if over else f"<pardev.Device {self}>"


class Executor(_Local):
    """As a `with` block, it queues ops and returns their tensors at once; its end waits for them.

    A failure is raised by reading a tensor that depends on it, and once by the next wait.
    """

    __slots__ = ("_callees", "_context", "_handle")

    def __init__(self, *, in_flight_limit: int = 1024) -> None:
        self._context = current_context()._handle
        self._handle = _native.executor_create(self._context, in_flight_limit)
        self._callees: set[object] = set()

    def wait(self) -> None:
        """Blocks until every op has run, and raises the earliest failure since the last wait."""
        callees = set(self._callees)
        _native.executor_wait(self._handle)
        self._callees -= callees

    def cancel(self) -> None:
        """Cancels the ops so far. Later ones run as usual."""
        _native.executor_cancel(self._handle)

    def _abandon(self) -> None:
        with contextlib.suppress(Error), _settings.timeout(_ABANDON_SECONDS):
            self.cancel()
            self.wait()

    def __enter__(self) -> Self:
        if _settings.current().executor is not self._handle:
            _settings.await_executor()
        _settings.push_context(self, self._context, executor=self._handle, callees=self._callees)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        _settings.pop(self)
        if kind is not None and not issubclass(kind, Exception):
            self._abandon()
            return
        try:
            self.wait()
        except Error:
            if kind is None:
                raise
        except BaseException:
            self._abandon()
            raise


# How long Ctrl-C waits for cancelled ops to end.
_ABANDON_SECONDS = 0.5

_default: Context | None = None
_default_lock = threading.Lock()


def default_context() -> Context:
    """The context of code that is in no other's block. It is made on first use."""
    global _default
    if _default is None:
        with _default_lock:
            _default = _default or Context._of(Context()._handle)
    return _default


def current_context() -> Context:
    """The context of the enclosing block, or else the default one."""
    handle = _settings.current().context
    return Context._of(handle) if handle else default_context()


def start_afresh_in_child() -> None:
    global _default, _default_lock
    _default, _default_lock = None, threading.Lock()
    _settings.reset()


def devices(spec: str | None = None) -> list[Device]:
    """`Context.devices` of the current context."""
    return current_context().devices(spec)


def device(name: str) -> Device:
    """`Context.device` of the current context."""
    return current_context().device(name)


def parallel(
    components: str | Iterable[Device | str] = "auto", *, name: str | None = None
) -> Device:
    """`Context.parallel` of the current context."""
    return current_context().parallel(components, name=name)


def load_plugin(path: str | os.PathLike[str]) -> None:
    """`Context.load_plugin` of the current context."""
    current_context().load_plugin(path)
