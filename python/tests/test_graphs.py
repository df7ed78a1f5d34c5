"""Gradients and functions."""

import copy
import dataclasses
import gc
import pickle
import weakref
from typing import NamedTuple

import numpy as np
import pytest

import pardev
from pardev.testing import assert_close

X = np.arange(10, dtype=np.float32).reshape(5, 2) / 10
Y = X @ np.array([2, -1], np.float32) + 1


def new_model():
    return {"w": pardev.Variable(pardev.zeros(2)), "b": pardev.Variable(0.0)}


def train_step(model, x, y):
    loss, gradients = pardev.mean_gradients(lambda: (x @ model["w"] + model["b"] - y) ** 2, model)
    for name, variable in model.items():
        pardev.apply_sgd(variable, gradients[name], 0.1)
    return loss


def test_gradients_come_back_in_the_form_given(mirror):
    a, b = pardev.tensor([1.0, 2.0]), pardev.Variable(3.0)
    value, (by_a, by_b) = pardev.gradients(lambda: a * a * pardev.stop_gradient(a) * b, (a, [b]))
    assert_close(value, [3, 24])
    assert_close(by_a, [6, 24])
    assert_close(by_b[0], 9)


def test_a_gradient_has_a_gradient():
    x = pardev.tensor(2.0)
    _, second = pardev.gradients(lambda: pardev.gradients(lambda: x * x * x, x)[1], x)
    assert second.item() == 12


def test_bad_gradients_are_refused():
    x = pardev.tensor(1.0)
    with pytest.raises(ValueError, match="only floats"):
        pardev.gradients(lambda: x, pardev.tensor(1))
    with pytest.raises(TypeError, match="expected a pardev tensor"):
        pardev.gradients(lambda: 1.0, x)
    with pytest.raises(ValueError, match="no tensor"):
        pardev.gradients(lambda: x, [np.ones(1)])
    with pytest.raises(ZeroDivisionError):
        pardev.gradients(lambda: 1 / 0, x)


def test_every_way_of_training_gives_the_same_bits_and_numpys_values(mirror):
    x, y = pardev.shard(X), pardev.shard(Y)
    recorded = pardev.function(train_step)
    eager, replayed, called_back = new_model(), new_model(), new_model()
    w, b = np.zeros(2), 0.0
    for _ in range(3):
        miss = X @ w + b - Y
        w, b = w - 0.2 * X.T @ miss / 5, b - 0.2 * miss.mean()
        assert_close(train_step(eager, x, y), (miss**2).mean())
        recorded(replayed, x, y)
        mirror.run(train_step, called_back, x, y)
    assert_close(eager["w"], w)
    assert_close(replayed["w"], eager["w"], 0)
    assert_close(called_back["w"], eager["w"], 0)


def test_a_function_is_recorded_again_for_dtypes_and_values_but_not_shapes():
    recorded = []

    @pardev.function
    def scale(x, by=2):
        recorded.append((str(x.dtype), by))
        return x * by

    for data, options in [([1], {}), ([1, 2], {}), ([1.0], {}), ([1], {"by": 3}), ([5], {"by": 3})]:
        assert_close(scale(pardev.tensor(data), **options), np.array(data) * options.get("by", 2))
    assert recorded == [("int64", 2), ("float32", 2), ("int64", 3)]
    assert scale.__name__ == "scale"
    assert "mul" in scale.graphviz(pardev.ones(1))
    with pytest.raises(TypeError, match="hashable"):
        scale(np.ones(1))


@pytest.mark.mirrored(replicas=2)
def test_a_function_forgets_its_oldest_recordings_but_not_under_a_queued_call(mirror):
    recorded = []
    scale = pardev.function(lambda x, by: recorded.append(by) or x * by)
    results = [scale(pardev.tensor(1), by) for by in [*range(257), 1, 0]]
    assert recorded == [*range(257), 0]
    assert sum(results).item() == sum(range(257)) + 1


@pytest.mark.mirrored(replicas=2)
def test_functions_are_methods_call_each_other_and_keep_variables_live(mirror):
    class Pair(NamedTuple):
        count: pardev.Tensor
        label: str

    class Counter:
        def __init__(self):
            self.count = pardev.Variable([0])

        @pardev.function
        def add(self):
            self.count += pardev.function(lambda x: x * 2)(pardev.shard([1, 2]))
            return Pair(pardev.allreduce(self.count), "sum")

    counter = Counter()
    counter.add()
    gc.collect()
    pair = counter.add()
    assert (pair.count.tolist(), pair.label) == ([12], "sum")


def test_a_function_has_gradients_and_runs_on_a_replica(two):
    square = pardev.function(lambda x: x * x)

    def slope():
        x = pardev.tensor(pardev.replica() + 1.0)
        return pardev.gradients(lambda: square(x), x)[1].item()

    assert two.run(slope) == [2, 4]


def test_a_symbol_cannot_be_read_and_the_recording_is_dropped():
    with pytest.raises(pardev.Error, match="symbol"):
        pardev.function(lambda x: x if x > 0 else -x)(pardev.ones(1))
    assert pardev.ones(1).item() == 1


@pytest.mark.mirrored(replicas=3)
def test_each_replica_branches_and_loops_by_itself(mirror):
    rank = pardev.replica_id()
    chosen = pardev.cond(rank == 1, lambda x: x * 10, lambda x: -x, rank)
    _, power = pardev.while_loop(lambda n, _: n > 0, lambda n, x: (n - 1, x * 2), rank, rank + 1)
    assert_close(chosen, pardev.pack([0, 10, -2]))
    assert_close(power, pardev.pack([1, 4, 12]))
    with pytest.raises(ValueError, match="different structures"):
        pardev.cond(rank == 1, lambda: rank, lambda: [rank])


def test_only_tensors_are_differentiated_by():
    x = pardev.tensor(3.0)
    assert pardev.gradients(lambda: x * x, {"x": x, "bias": None})[1]["bias"] is None
    with pytest.raises(TypeError, match="float"):
        pardev.gradients(lambda: x * x, {"x": x, "bias": [0.5]})


def test_a_recording_cannot_freeze_a_variables_value():
    rate = pardev.Variable([0.5])
    assert pardev.function(lambda: pardev.zeros(rate.shape))().tolist() == [0]
    with pytest.raises(pardev.Error, match="cannot read a variable"):
        pardev.function(lambda x: x * rate.item())(pardev.ones(1))


@dataclasses.dataclass
class Model:
    weight: pardev.Variable
    recorded: int = 0

    @pardev.function
    def scale(self, x):
        self.recorded += 1
        return x * self.weight


@pardev.function
def double(x):
    return x * 2


def test_a_methods_recordings_belong_to_its_instance_and_go_with_it():
    x, model = pardev.ones(1), Model(pardev.Variable(2.0))
    twin = copy.deepcopy(model)
    twin.weight.assign(3)
    assert [each.scale(x).item() for each in (model, twin, model, twin)] == [2, 3, 2, 3]
    assert "mul" in model.scale.graphviz(x)
    assert (model.recorded, twin.recorded) == (1, 1)
    assert len({model.scale, model.scale, twin.scale}) == 2
    gone = weakref.ref(model)
    del model
    assert gone() is None


def test_a_function_is_pickled_by_name_and_not_copied():
    double(pardev.ones(1))
    assert pickle.loads(pickle.dumps(double)) is copy.deepcopy(double) is double
