"""Functions: ops recorded once, which each replica then replays without Python."""

import contextlib
import functools
import itertools
import types
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

from . import _native, _settings, _tree
from ._context import current_context
from ._data import Variable, as_variable
from ._errors import Error, InvalidArgumentError
from ._native import Handle
from ._tensor import Tensor

P = ParamSpec("P")
T = TypeVar("T")

_MOST_RECORDINGS = 256  # of one function

_numbers = itertools.count(1)


def _context_of(tensors: list[Tensor]) -> Handle:
    handle = _settings.current().context
    if handle is None and tensors:
        return tensors[0].device.context._handle
    return current_context()._handle


def _parameter_for(tensor: Tensor) -> Tensor:
    is_variable = isinstance(tensor, Variable)
    symbol = _native.parameter(tensor.dtype, is_variable)
    return as_variable(symbol) if is_variable else symbol


class _Recording:
    """One function of a context's library, which it leaves when this object goes."""

    def __init__(
        self, function: Callable[..., Any], context: Handle, tensors: list[Tensor], outline: Any
    ) -> None:
        title = getattr(function, "__name__", "function").encode()[:64].decode(errors="ignore")
        self.name = f"{title}#{next(_numbers)}"
        self.context = context
        self.callees: set[object] = set()
        scope = _native.function_begin(context, self.name)
        try:
            with _settings.changed(
                context=context,
                device=None,
                executor=None,
                parent=scope,
                is_symbolic=True,
                replica=None,
                callees=self.callees,
            ):
                args, kwargs = _tree.rebuild(outline, iter([_parameter_for(x) for x in tensors]))
                results, self.outline = _tree.flatten(function(*args, **kwargs))
            self.result_count = len(results)
            _native.function_end(scope, tuple(results))
        finally:
            with contextlib.suppress(Error):  # it is closed already, unless something was raised
                _native.scope_close(scope)

    def __del__(self, remove: Any = _native.function_remove, error: Any = Error) -> None:
        # The defaults outlast the module's names at exit.
        try:  # noqa: SIM105
            remove(self.context, self.name)
        except error:  # it was never added, or its context has closed
            pass


_Recordings = OrderedDict[object, _Recording]


class Function(Generic[P, T]):
    """What `pardev.function` returns."""

    def __init__(self, function: Callable[P, T]) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self._recordings: _Recordings = OrderedDict()
        self._of_instances: dict[int, _Recordings] = {}  # by id, as not all can be hashed

    def _record(self, args: Any, kwargs: Any) -> tuple[_Recording, list[Tensor]]:
        tensors, outline = _tree.flatten((args, kwargs))
        context = _context_of(tensors)
        key = context, outline, tuple((type(x), _native.tensor_dtype(x)) for x in tensors)
        try:
            recording = self._recordings.get(key)
        except TypeError as error:
            raise TypeError(f"an argument must be a tensor, or else hashable: {error}") from None
        if recording is None:
            made = _Recording(self._function, context, tensors, outline)
            recording = self._recordings.setdefault(key, made)
            if len(self._recordings) > _MOST_RECORDINGS:
                self._recordings.popitem(last=False)
        callees = _settings.current().callees
        if callees is not None:
            callees.add(recording)
        return recording, tensors

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        recording, tensors = self._record(args, kwargs)
        results = _native.apply_many(
            "call", recording.result_count, *tensors, function=recording.name
        )
        return _tree.rebuild(recording.outline, iter(results))

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., T]:
        """A method's recordings, and the variables that they hold, go with their instance."""
        if instance is None:
            return self
        if id(instance) not in self._of_instances:
            try:
                weakref.finalize(
                    instance, self._of_instances.pop, id(instance), None
                ).atexit = False
            except TypeError:  # it takes no weak reference, so it is an argument like any other
                return types.MethodType(self, instance)
        method = Function(types.MethodType(self._function, instance))
        method._recordings = self._of_instances.setdefault(id(instance), OrderedDict())
        return method

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Function) and self._recordings is other._recordings

    def __hash__(self) -> int:
        return id(self._recordings)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """It is pickled and copied as Python's own functions and methods are."""
        if isinstance(self._function, types.MethodType):
            return function, (self._function,)
        return getattr(self, "__qualname__", "<unnamed>")

    def graphviz(self, *args: P.args, **kwargs: P.kwargs) -> str:
        """The plan for such arguments, as text for `dot`."""
        recording, _ = self._record(args, kwargs)
        return _native.function_graphviz(recording.context, recording.name, True)


def function(python_function: Callable[P, T]) -> Function[P, T]:
    """A decorator: the Python code runs once, and later calls replay its ops with the same bits.

    It is recorded again for other dtypes, and for other values of arguments that are not tensors,
    but not for other shapes; the last 256 recordings are kept. Its tensors are symbols, which
    cannot be read. Variables stay live.
    """
    return Function(python_function)


def _as_function(code: Callable[..., Any]) -> Function[..., Any]:
    return code if isinstance(code, Function) else Function(code)


def cond(condition: Tensor, if_true: Callable[..., T], if_false: Callable[..., T], *args: Any) -> T:
    """Calls one of two functions on `args`, as each replica's own `condition` says."""
    first, tensors = _as_function(if_true)._record(args, {})
    second, _ = _as_function(if_false)._record(args, {})
    if first.outline != second.outline:
        raise InvalidArgumentError("the two branches return different structures")
    results = _native.apply_many(
        "cond", first.result_count, condition, *tensors, if_true=first.name, if_false=second.name
    )
    return _tree.rebuild(first.outline, iter(results))


def while_loop(test: Callable[..., Tensor], body: Callable[..., Any], *state: Any) -> Any:
    """While `test(*state)` holds on a replica, the tuple `body(*state)` replaces its state."""
    tester, tensors = _as_function(test)._record(state, {})
    stepper, _ = _as_function(body)._record(state, {})
    if stepper.outline != _tree.flatten(state)[1]:
        raise InvalidArgumentError(
            "the body must return a tuple of the same form as the state; only tensors can change"
        )
    results = _native.apply_many(
        "while", len(tensors), *tensors, test=tester.name, body=stepper.name
    )
    return _tree.rebuild(stepper.outline, iter(results))
