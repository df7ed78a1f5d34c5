"""Per-replica callbacks, attached threads and collectives."""

import contextvars
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pardev
from pardev import Code
from pardev.testing import assert_close


def total():
    return pardev.allreduce(pardev.tensor(pardev.replica() + 1)).item()


def attached(device, function):
    """As device.run, on threads of the test's own; each gives its result or exception."""

    def replica(index):
        with device.attach(index):
            return function()

    with ThreadPoolExecutor(device.replicas) as pool:
        futures = [pool.submit(replica, index) for index in range(device.replicas)]
    return [future.exception() or future.result() for future in futures]


def test_collectives(mirror):
    n = mirror.replicas
    rank = pardev.replica_id().astype("float64")
    row = rank.reshape(1)
    assert_close(pardev.allreduce(rank), n * (n - 1) / 2)
    assert_close(pardev.allreduce(rank, "mean", weight=2), (n - 1) / 2)
    assert_close(pardev.allreduce(rank, "mean", weight=(rank == n - 1).astype("float64")), n - 1)
    highest, doubled = pardev.allreduce([rank, row * 2], "max")
    assert_close(pardev.concat([highest.reshape(1), doubled]), [n - 1, 2 * n - 2])
    assert_close(pardev.allgather(row), range(n))
    assert_close(pardev.broadcast(rank, n - 1), n - 1)
    assert_close(pardev.reducescatter(pardev.arange(float(n))), row * n)
    rows, counts = pardev.alltoall(pardev.broadcast_to(rank, n))
    assert_close(rows, range(n))
    assert_close(counts, [1] * n)
    pardev.barrier()
    pardev.assert_mirrored(rows, counts)


def test_drift_names_the_odd_replica(four):
    with pytest.raises(pardev.Error) as raised, four:
        pardev.assert_mirrored(pardev.shard([1, 1, 2, 1]))
    assert (raised.value.code, raised.value.replica) == (Code.DATA_LOSS, 2)


@pytest.mark.parametrize("launch", [pardev.Device.run, attached])
def test_a_replica_has_its_own_part_and_meets_the_others(four, launch):
    with four:
        rows = pardev.shard(range(9))
        sums = pardev.Variable(0)

    def step():
        sums.assign(rows.sum())
        return pardev.replicas(), len(rows), str((rows + 1).device), total()

    assert launch(four, step) == [(4, 2 + (i == 0), f"CPU:{i}", 10) for i in range(4)]
    assert [part.item() for part in pardev.unpack(sums)] == [3, 7, 11, 15]


def test_a_run_passes_arguments_and_context_variables(two):
    variable = contextvars.ContextVar("variable")
    variable.set(100)
    assert two.run(lambda a, b: a + b + variable.get(), 1, b=10) == [111, 111]


@pytest.mark.parametrize("culprit", range(4))
def test_an_exception_reaches_the_caller_as_itself(four, culprit):
    thrown = KeyError("mine")

    def step():
        if pardev.replica() == culprit:
            raise thrown
        total()

    with pytest.raises(KeyError) as raised:
        four.run(step)
    assert raised.value is thrown
    assert (thrown.replica, thrown.__notes__) == (culprit, [f"Raised on replica {culprit}."])
    assert raised.traceback[-1].name == "step"
    assert four.run(total) == [10] * 4


def test_a_failed_run_waits_for_a_slow_replica(two):
    ended = []

    def step():
        if pardev.replica() == 1:
            raise SystemExit(3)
        time.sleep(0.2)
        ended.append(True)
        pardev.poll()
        ended.append("it was not cancelled")

    with pytest.raises(SystemExit):
        two.run(step)
    assert ended == [True]
    assert two.run(total) == [3, 3]


def test_a_mismatch_names_the_odd_replica_and_can_be_caught(four):
    def mismatch():
        pardev.allreduce(pardev.ones(3 if pardev.replica() == 2 else 1))

    def recover():
        with pytest.raises(pardev.Error, match=r"\[3\]"):
            mismatch()
        return total()

    with pytest.raises(pardev.Error) as raised:
        four.run(mismatch)
    assert (raised.value.code, raised.value.replica) == (Code.FAILED_PRECONDITION, 2)
    assert four.run(recover) == [10] * 4


def test_a_timeout_ends_a_run_and_names_the_replica_that_is_stuck(two):
    go = threading.Event()
    with pytest.raises(TimeoutError) as raised, pardev.timeout(0.02):
        two.run(lambda: go.wait() if pardev.replica() else total())
    go.set()
    assert raised.value.replica == 1


def test_an_exception_in_an_attached_thread_releases_the_others(two):
    first, second = attached(two, lambda: total() if pardev.replica() else 1 / 0)
    assert isinstance(first, ZeroDivisionError)
    assert isinstance(second, pardev.Error)
    assert attached(two, total) == [3, 3]


def test_what_would_deadlock_on_a_replica_is_refused(context, two):
    def use_device():
        with two:
            pardev.ones(1)

    for misuse in [context.close, lambda: two.run(total), use_device]:
        with pytest.raises(pardev.Error) as raised:
            two.run(misuse)
        assert raised.value.code == Code.FAILED_PRECONDITION


def test_a_replicas_block_cannot_be_taken_to_another_thread_or_time(two):
    def in_another_thread():
        with ThreadPoolExecutor(1) as pool:
            pool.submit(contextvars.copy_context().run, total).result()

    with pytest.raises(pardev.Error, match="another thread"):
        two.run(in_another_thread)
    with pytest.raises(pardev.Error, match="closed"):
        two.run(contextvars.copy_context)[0].run(total)


def test_groups_messages_and_join(four):
    odd = four.group([1, 3])

    def step():
        rank = pardev.replica()
        pardev.send(pardev.tensor(rank), (rank + 1) % 4, "ring")
        results = [pardev.recv("int64", (rank - 1) % 4, "ring").item()]
        if rank % 2:
            results.append(pardev.allreduce(pardev.tensor(rank), group=odd).item())
            results.append(total())
        return [*results, pardev.join().item()]

    assert four.run(step) == [[3, 3], [0, 4, 6, 3], [1, 3], [2, 4, 6, 3]]


@pytest.mark.parametrize("launch", [pardev.Device.run, attached])
def test_collectives_in_place(two, launch):
    def step():
        rank = pardev.replica()
        a, b, c, d = (np.full((2, 1), rank + 1, dtype) for dtype in ["f4", "i2", "f8", "u1"])
        pardev.allreduce_([a, b])
        pardev.allreduce_(c, "mean", weight=1 + 2 * rank)
        pardev.broadcast_(d, root=1)
        return [array[1, 0] for array in (a, b, c, d)]

    assert launch(two, step) == [[3, 3, 1.75, 2]] * 2


def test_in_place_refuses_what_it_could_not_write(two):
    frozen = np.ones(2)
    frozen.flags.writeable = False
    for array in [frozen, np.ones((2, 2)).T, pardev.ones(2)]:
        with pytest.raises(pardev.Error, match=r"read-only|row-major"):
            two.run(pardev.allreduce_, array)
    with pytest.raises(TypeError, match="__dlpack__"):
        two.run(pardev.allreduce_, [1.0])
    with pytest.raises(pardev.Error, match="replica"), two:
        pardev.allreduce_(np.ones(2))


@pytest.mark.parametrize(
    ("collective", "good", "bad"),
    [
        (pardev.allreduce_, lambda: np.ones(2), np.ones(4)[::2]),
        (pardev.broadcast_, lambda: np.ones(2), np.ones(2, ">f8")),
        (pardev.allreduce, lambda: pardev.ones(2), None),
        (pardev.allgather, lambda: pardev.ones(2), [1.0]),
        (pardev.assert_mirrored, lambda: pardev.ones(2), None),
    ],
)
def test_a_call_refused_on_one_replica_fails_on_all_and_meets_no_later_one(
    four, collective, good, bad
):
    odd = four.group([1, 3])

    def step():
        if pardev.replica() % 2 == 0:
            return None
        with pytest.raises((pardev.Error, TypeError, BufferError)):
            collective(bad if pardev.replica() == 3 else good(), group=odd)
        later = np.full(2, 100.0)
        pardev.allreduce_(later, group=odd)
        return later[0]

    assert four.run(step) == [None, 200, None, 200]


def test_code_that_stands_for_all_replicas_is_no_one_of_them(two):
    assert (pardev.replica(), pardev.replicas()) == (0, 1)
    with two, pytest.raises(pardev.Error, match="replica_count"):
        pardev.replicas()
    with pytest.raises(pardev.Error, match="replica_id"):
        two.run(pardev.function(lambda: pardev.tensor(pardev.replica())))
