"""Making, reading and printing tensors, and their operators and ops against NumPy's."""

import copy
import math
import operator
import pickle

import numpy as np
import pytest

import pardev
from pardev.testing import assert_close

pytestmark = pytest.mark.mirrored(replicas=[1, 3])

A = np.array([[1.5, -2, 3], [0.25, 5, -6]], np.float32)
B = np.array([2, -2, 0.5], np.float32)


def test_every_dtype_keeps_its_values():
    for dtype in pardev.DType:
        x = pardev.tensor([[1, 0], [0, 1]], dtype)
        assert (x.dtype, x.shape, x.tolist()) == (dtype, (2, 2), [[1, 0], [0, 1]])
    assert pardev.tensor([2**64 - 1], "uint64").tolist() == [2**64 - 1]
    assert pardev.tensor([1.5, -1e9], np.float16).tolist() == [1.5, -math.inf]
    assert pardev.tensor(1.01, pardev.bfloat16).item() == 1.0078125


def test_python_values_have_natural_dtypes():
    values = [True, 1, 1.0, [1, 2.5], [], range(2), np.float64(1), np.int8(1), [np.True_]]
    names = "bool int64 float32 float32 float32 int64 float64 int8 bool".split()  # noqa: SIM905
    assert [str(pardev.tensor(value).dtype) for value in values] == names


def test_empty_tensors_keep_their_shapes():
    assert pardev.tensor([[], []]).tolist() == [[], []]
    assert pardev.zeros((0, 3)).numpy().shape == (0, 3)
    assert pardev.zeros((2, 0, 3)).tolist() == [[], []]


def test_bad_data_is_refused():
    endless = []
    endless.append(endless)
    for data, dtype in [([[1], 2], None), (endless, None), ([1.5], "int32"), ([256], "uint8")]:
        with pytest.raises(pardev.InvalidArgumentError):
            pardev.tensor(data, dtype)
    with pytest.raises(ValueError, match="complex64"):
        pardev.tensor(1, "complex64")
    for data in ["1", [None], {}]:
        with pytest.raises(TypeError, match="expected numbers"):
            pardev.tensor(data)
    with pytest.raises(TypeError):
        pardev.Tensor()


def test_operators_match_numpy(mirror):
    a, b = pardev.tensor(A), pardev.tensor(B)
    for name in ["add", "sub", "mul", "truediv", "eq", "ne", "lt", "le", "gt", "ge"]:
        function = getattr(operator, name)
        assert_close(function(a, b), function(A, B))
        assert_close(function(a, 3), function(A, 3))
        assert_close(function(-2.0, a), function(-2.0, A))
        assert_close(function(np.float32(5), a), function(5, A))
    assert_close(abs(-a) ** 2 + 2**b, A**2 + 2**B)
    assert_close(a @ b, A @ B)
    assert_close(~(a > 0) | ((a > 1) & (a < 4)), ~(A > 0) | ((A > 1) & (A < 4)))


def test_comparisons_with_nan_are_false():
    x = pardev.tensor(math.nan)
    assert [bool(x <= 1), bool(x >= 1), bool(x == x), bool(x != x)] == [False, False, False, True]


def test_a_number_takes_the_tensors_dtype_exactly_or_not_at_all():
    x = pardev.tensor([1])
    assert (x + (2**62 + 1)).tolist() == [2**62 + 2]
    assert (pardev.tensor(1.0) * 2**70).item() == 2**70
    with pytest.raises(ValueError, match=r"0\.5"):
        x * 0.5
    with pytest.raises(OverflowError):
        x + 2**63
    with pytest.raises(ValueError, match="cast"):
        x + pardev.tensor([1.0])
    with pytest.raises(TypeError, match="needs floats"):
        x / 2
    assert pardev.div(pardev.tensor(-7), 2).item() == -3


def test_an_array_is_never_an_operand():
    x = pardev.tensor(B)
    for mixed in [lambda: x + B, lambda: B + x, lambda: x == [1], lambda: x + "1"]:
        with pytest.raises(TypeError, match="expected a Tensor"):
            mixed()
    assert x not in [None, "x"]


def test_methods_match_numpy(mirror):
    a = pardev.tensor(A)
    for name in ["sum", "mean", "max", "min", "argmax"]:
        for options in [{}, {"axis": 0}, {"axis": -1, "keepdims": True}]:
            assert_close(getattr(a, name)(**options), getattr(A, name)(**options))
    assert_close(a.sum((0, 1)), A.sum())
    assert_close(a.reshape(-1, 2).T, A.reshape(-1, 2).T)
    assert_close(a.reshape((1, 2, 3)).transpose(2, 0, 1), A.reshape(1, 2, 3).transpose(2, 0, 1))
    assert_close(a.astype("int8"), A.astype(np.int8))


def test_indexing_matches_numpy():
    array = np.arange(24).reshape(2, 3, 4)
    x = pardev.tensor(array)
    for key in np.s_[1, -1, ::-1, 5:, (0, 1, 2), (slice(None), -1, slice(3, 0, -2)), ()]:
        assert_close(x[key], array[key])
    assert_close(x[:, pardev.tensor([2, 0])], array[:, [2, 0]])
    assert [row.tolist() for row in x] == array.tolist()
    with pytest.raises(pardev.InvalidArgumentError):
        x[2]
    with pytest.raises(TypeError, match="an index must be"):
        x[None]


def test_ops_match_numpy(mirror):
    a, b, rows = pardev.tensor(A), pardev.tensor(B), pardev.tensor([1, 1])
    shifted = A - np.log(np.exp(A).sum(-1, keepdims=True))
    normal = (A - A.mean(-1, keepdims=True)) / np.sqrt(A.var(-1, keepdims=True) + 1e-5)
    for got, expected in [
        (pardev.exp(a), np.exp(A)),
        (pardev.log(abs(a)), np.log(abs(A))),
        (pardev.sqrt(abs(a)), np.sqrt(abs(A))),
        (pardev.tanh(a), np.tanh(A)),
        (pardev.sigmoid(a), 1 / (1 + np.exp(-A))),
        (pardev.relu(a), np.maximum(A, 0)),
        (pardev.gelu(b), [x * (1 + math.erf(x / 2**0.5)) / 2 for x in B]),
        (pardev.maximum(a, b), np.maximum(A, B)),
        (pardev.minimum(a, 1), np.minimum(A, 1)),
        (pardev.where(a > 0, a, 7), np.where(A > 0, A, 7)),
        (pardev.where(a > 0, 1, 2), np.where(A > 0, 1, 2)),
        (pardev.broadcast_to(b, (2, 3)), [B, B]),
        (pardev.concat([a, a], 1), np.concatenate([A, A], 1)),
        (pardev.gather(a, rows, 1), A[:, [1, 1]]),
        (pardev.scatter_add(a, rows, a), [A[0], A[1] + A.sum(0)]),
        (pardev.matmul(a, a, transpose_a=True), A.T @ A),
        (pardev.softmax(a), np.exp(shifted)),
        (pardev.log_softmax(a), shifted),
        (pardev.cross_entropy(a, rows), -shifted[:, 1]),
        (pardev.layer_norm(a, b, b), normal * B + B),
        (pardev.arange(1, 7, 2), [1, 3, 5]),
        (pardev.full(2, True), [True, True]),
        (pardev.full_like(b, 4), [4, 4, 4]),
        (pardev.size(a, 1), 3),
        (pardev.replica_count(), mirror.replicas),
        (pardev.op("sum", a, axes=[0], keepdims=True), [A.sum(0)]),
    ]:
        assert_close(got, expected, 1e-5)


def test_random_numbers_depend_on_seed_counter_and_replica(two):
    def draw(**options):
        with two:
            parts = pardev.unpack(pardev.random_uniform(4, **options))
        return [tuple(part.tolist()) for part in parts]

    first, second = draw(seed=2**64 - 1)
    assert first == second == draw(seed=2**64 - 1)[0]
    assert len({first, draw(seed=1)[0], *draw(seed=1, counter=1, per_replica=True)}) == 4
    assert abs(pardev.random_normal(1000, seed=1).mean().item()) < 0.1


def test_bad_ops_and_attributes_are_refused():
    x = pardev.ones(2)
    with pytest.raises(pardev.NotFoundError, match="nonesuch"):
        pardev.op("nonesuch", x)
    with pytest.raises(ValueError, match="NUL"):
        pardev.op("neg\0", x)
    for attrs in [{"axes": [0] * 9}, {"axes": "x" * 96}, {"x" * 24: 1}, {"axes": "a\0"}]:
        with pytest.raises(pardev.InvalidArgumentError, match="may have"):
            pardev.op("sum", x, **attrs)
    with pytest.raises(pardev.InvalidArgumentError, match="32 attributes"):
        pardev.op("sum", x, **{f"a{i}": i for i in range(33)})
    with pytest.raises(pardev.InvalidArgumentError, match="outputs"):
        pardev.op_many("sum", -1, x)
    assert pardev.concat([x] * 20).shape == (40,)


def test_variables_change_in_place(mirror):
    v = same = pardev.Variable([1.0, 2.0])
    before = v.read()
    v += 1
    v *= 4
    v -= [2, 2]
    v /= 2
    v **= 2
    assert v is same
    assert_close(v, [9, 25])
    assert_close(before, [1, 2])
    v.assign(1)
    pardev.apply_sgd(v, before, 0.5)
    assert_close(v, [0.5, 0])
    moments = [pardev.Variable(pardev.zeros(2)) for _ in range(2)]
    pardev.apply_adam(v, *moments, before, 0.25, 1)
    assert_close(v, [0.25, -0.25])


def test_no_augmented_assignment_turns_a_variable_into_a_tensor():
    matrix, flags = same = pardev.Variable([[1.0, 2.0]]), pardev.Variable([True, False, False])
    matrix @= pardev.ones((2, 2))
    flags |= pardev.tensor([False, True, False])
    flags &= pardev.tensor([False, True, True])
    assert [x.tolist() for x in same] == [[[3, 3]], [False, True, False]]


def test_shapes_and_dtypes_may_be_given_as_numpy_takes_them():
    x = pardev.zeros(np.array([2, 3]), float).reshape(np.array([3, 2])).sum(np.int64(0))
    assert (x.shape, x.dtype, x.astype(int).dtype) == ((2,), pardev.float32, pardev.int64)


def test_printing(two):
    assert repr(pardev.tensor([[1, 2]])) == "Tensor([[1, 2]], dtype=int64, device=CPU:0)"
    assert repr(pardev.Variable(0.5)) == "Variable(0.5, dtype=float32, device=CPU:0)"
    assert "11, ...] (shape [1000])" in repr(pardev.arange(1000))
    assert f"{pardev.tensor(2 / 3):.2f}" == "0.67"
    assert repr(two) == "<pardev.Device PARALLEL:0 over CPU:0, CPU:1>"
    with two:
        x = pardev.shard([1, 2, 3])
    assert str(x) == 'Tensor({"CPU:0": [1, 2], "CPU:1": [3]}, dtype=int64, device=PARALLEL:0)'


def test_copying_an_immutable_tensor_gives_it_back_and_pickling_is_refused():
    x, v = pardev.ones(2), pardev.Variable([1.0])
    assert copy.deepcopy([x])[0] is x
    twin = copy.deepcopy(v)
    v += 1
    assert (type(twin), twin.tolist()) == (pardev.Variable, [1])
    with pytest.raises(TypeError, match=r"pardev\.save"):
        pickle.dumps(x)


def test_arrays_keep_their_dtype_and_shape_in_lists():
    for array in np.array([0.1, 0.2]), np.array([2**63], "u8"), np.zeros((0, 3), "i2"), B[0]:
        got = pardev.tensor([array, array]).numpy()
        np.testing.assert_array_equal(got, np.stack([array, array]), strict=True)
    assert pardev.full(1, np.float64(0.1)).item() == 0.1
    with pytest.raises(ValueError, match="float32 and float64; give a dtype"):
        pardev.tensor([B, np.ones(3)])
    with pytest.raises(TypeError, match="concat"):  # reading them would cut off their gradients
        pardev.tensor([pardev.ones(1)])


def test_arrays_that_numpy_cannot_export_are_copied(mirror):
    records = np.array([(1, 2.5), (3, 4.5)], [("label", "u1"), ("x", ">f4")])
    for array in A.astype(">f8").T, records["x"], records["x"].view("<u4"):
        assert pardev.tensor(array).tolist() == array.tolist()
        assert pardev.allgather(pardev.shard(array)).tolist() == array.tolist()
    with pytest.raises(ValueError, match="is not one of"):
        pardev.tensor(np.array(["1"]))


def test_an_array_must_fit_an_integer_variable():
    v = pardev.Variable([1, 2], "uint8")
    for array in np.array([300, 1]), np.array([1.5, 1]):
        with pytest.raises(ValueError, match="not all uint8"):
            v.assign(array)
    v += np.array([4, 5])
    assert v.tolist() == [5, 7]
    with pytest.raises(TypeError, match="cannot be subclassed"):
        type("Parameter", (pardev.Variable,), {})(1.0)


def test_paired_indices_are_refused_and_bounds_are_clamped():
    x, rows = pardev.tensor(A), pardev.tensor([1, 0])
    with pytest.raises(TypeError, match="only one index"):
        x[rows, rows]
    assert_close(x[-(10**30) : 10**30], A)


def test_numbers_serve_wherever_they_have_one_meaning():
    x = pardev.tensor(A)
    assert_close(pardev.gather(x, 1), A[1])
    assert_close(pardev.where(False, x, -x), -A)
    assert_close(False | (True & (x > 0)), A > 0)
    assert_close(pardev.random_normal(2, seed=np.int64(3)), pardev.random_normal(2, seed=3), 0)
    assert pardev.zeros(1, None).dtype == pardev.random_normal(1, seed=0, dtype=None).dtype
    with pytest.raises(TypeError, match="& needs bools, not float32"):
        (x > 0) & x
    with pytest.raises(TypeError, match="value cannot be a Tensor"):
        pardev.full(2, x.sum())
    pardev.check(x == x, "é" * 100)


def test_assert_close_does_not_cast_a_difference_away():
    for got, dtype, expected in [
        (1, "int32", np.array([1.5])),
        (44, "uint8", np.array([300])),
        (1, "bool", [2]),
    ]:
        with pytest.raises(AssertionError, match="element 0"):
            assert_close(pardev.tensor([got], dtype), expected)
