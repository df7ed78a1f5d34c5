"""Contexts, blocks, parallel tensors, executors and errors."""

import asyncio
import contextvars
import copy
import json
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import pardev
from pardev import Code
from pardev.testing import assert_close


def parts(x):
    return [part.tolist() for part in pardev.unpack(x)]


def test_blocks_nest_and_an_exception_leaves_them(context):
    first, second = context.devices("cpu:1-2")
    with first:
        with pytest.raises(KeyError), second:
            assert pardev.ones(1).device == second
            raise KeyError
        x = pardev.ones(1)
    assert (x.device, (x + 1).device, x.to(second).device) == (first, first, second)
    assert str(pardev.ones(1).device) == "CPU:0"
    assert pardev.current_context() == context != pardev.default_context()


def test_each_thread_and_task_has_its_own_blocks(context):
    devices = context.devices()
    together = threading.Barrier(len(devices))

    def in_thread(device):
        with device:
            together.wait()
            return pardev.ones(1).device

    async def in_task(device):
        with device:
            await asyncio.sleep(0)
            return pardev.ones(1).device

    async def in_tasks():
        return await asyncio.gather(*map(in_task, devices))

    with ThreadPoolExecutor(len(devices)) as pool:
        assert list(pool.map(in_thread, devices)) == devices
    assert asyncio.run(in_tasks()) == devices


@pytest.mark.mirrored(replicas=2)
def test_threads_may_share_a_device_and_an_executor(mirror):
    total = pardev.Variable(0)

    def count():
        for _ in range(100):
            total.__iadd__(pardev.allreduce(pardev.ones((), "int64")))

    with ThreadPoolExecutor(3) as pool:
        for done in [pool.submit(contextvars.copy_context().run, count) for _ in range(3)]:
            done.result()
    assert_close(total.read(), 600)


def test_shard_replicate_pack_and_unpack(four):
    with four:
        rows = pardev.shard(np.arange(9))
        assert parts(rows) == [[0, 1, 2], [3, 4], [5, 6], [7, 8]]
        assert rows.shape == (None,)
        assert parts(pardev.replicate([1, 2])) == [[1, 2]] * 4
        packed = pardev.pack([[1], np.array([2, 3]), *pardev.unpack(rows)[:2]])
        assert parts(packed) == [[1], [2, 3], [0, 1, 2], [3, 4]]
        assert [part.device for part in pardev.unpack(packed)] == four.components
        with pytest.raises(ValueError, match="1 parts, but the current device has 4"):
            pardev.pack([1])
    assert parts(rows * 2)[1] == [6, 8]


def test_a_parallel_variables_parts_are_its_variables(two):
    with two:
        v = pardev.Variable(pardev.shard([1, 2]))
    pardev.unpack(v)[1].assign([5])
    assert parts(v.read()) == [[1], [5]]
    v.assign([7])
    assert v.tolist() == [7]


def test_a_parallel_tensor_is_read_only_if_its_replicas_agree(two):
    with two:
        assert pardev.allreduce(pardev.replica_id()).item() == 1
        with pytest.raises(ValueError, match="replicas 0 and 1 hold different values"):
            pardev.replica_id().item()


def test_a_plain_tensor_is_refused_on_a_parallel_device(two):
    plain = pardev.ones(2)
    with two, pytest.raises(pardev.Error, match=r"use pardev\.replicate .* pardev\.shard"):
        plain + 1


def test_parallel_devices_nest(context, two):
    square = context.parallel([two, context.parallel("cpu:2-3")])
    with square:
        assert pardev.allgather(pardev.shard([1, 2, 3, 4])).tolist() == [1, 2, 3, 4]
        x = pardev.replica_id()
    assert square.run(x.item) == [0, 1, 2, 3]


def test_an_error_carries_its_code_and_replica_and_the_device_goes_on(four):
    with four:
        with pytest.raises(pardev.InvalidArgumentError, match="replica 2") as raised:
            pardev.div(1, pardev.shard([1, 1, 0, 1]))
        assert pardev.allreduce(pardev.replica_id()).item() == 6
    for error in raised.value, pickle.loads(pickle.dumps(raised.value)):
        assert (error.code, error.replica) == (Code.INVALID_ARGUMENT, 2)
    with pytest.raises(LookupError) as raised:
        pardev.device("cpu:99")
    assert (raised.value.code, raised.value.replica) == (Code.NOT_FOUND, None)


def test_an_async_failure_stops_later_updates_and_is_raised_once(two):
    with two, pardev.Executor() as executor:
        steps = pardev.Variable(0)
        failed = pardev.div(1, pardev.replica_id())
        with pytest.raises(ValueError, match="replica 0"):
            (failed + 1).wait()
        assert "INVALID_ARGUMENT" in repr(failed)
        steps += 1
        with pytest.raises(ValueError, match="replica 0"):
            executor.wait()
        steps += 10
    assert steps.item() == 10


def test_the_end_of_an_executors_block_raises_unless_something_else_has(two):
    with pytest.raises(ValueError, match="zero"), two, pardev.Executor():
        pardev.div(1, pardev.replica_id())
    with pytest.raises(KeyError), two, pardev.Executor():
        pardev.div(1, pardev.replica_id())
        raise KeyError


def test_an_async_op_returns_before_it_has_run(two):
    started, go = threading.Event(), threading.Event()
    blocker = threading.Thread(target=two.run, args=[lambda: (started.set(), go.wait())])
    blocker.start()
    started.wait()
    source = np.ones(2)
    with two, pardev.Executor():
        x = pardev.shard(source) + 1
        source[:] = 9
        assert not x.is_done
        with pytest.raises(TimeoutError), pardev.timeout(0.01):
            x.wait()
        go.set()
    blocker.join()
    assert x.is_done
    assert x.tolist() == [2]


def test_tensors_outlive_their_context():
    with pardev.Context(cpus=2, gpus=0) as context, context.parallel():
        x = pardev.ones(2)
    context.close()
    assert x.tolist() == [1, 1]
    with pytest.raises(pardev.Error, match="closed"):
        x + 1


def test_contexts_do_not_mix(context):
    other = pardev.Context(cpus=1).device("cpu:0")
    with other:
        x = pardev.ones(1)
    with pytest.raises(ValueError, match="another context"):
        x + pardev.ones(1)
    with pytest.raises(ValueError, match="another context"):
        context.parallel([other])


def test_bad_options_are_refused():
    for options in [{"cpus": 0}, {"cpus": 2000}, {"cpu_layout": "x"}, {"collective_seconds": 0}]:
        with pytest.raises(pardev.InvalidArgumentError):
            pardev.Context(**options)
    with pytest.raises(pardev.InvalidArgumentError):
        pardev.timeout(float("nan"))


def test_a_device_is_given_as_itself_or_by_name(context):
    assert pardev.ones(1).to("cpu:1").device == context.device("cpu:1")
    for bad in [pardev.device, pardev.parallel, pardev.ones(1).to, lambda i: pardev.parallel([i])]:
        with pytest.raises(TypeError, match=r'such as "cpu:0", not 2'):
            bad(2)


def test_the_explicit_policy_refuses_a_silent_copy():
    with pardev.Context(cpus=2, copy_policy="explicit") as context:
        x = pardev.ones(1)
        with context.device("cpu:1"), pytest.raises(ValueError, match="CPU:0"):
            x + x


def test_a_removed_device_refuses_ops(two):
    two.remove()
    assert two not in pardev.devices()
    with two, pytest.raises(pardev.Error, match="removed"):
        pardev.ones(1)


def test_a_trace_is_written_and_summarised(two, tmp_path):
    with pardev.Trace(tmp_path / "trace.json") as trace, two:
        pardev.allreduce(pardev.ones(4))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert "allreduce" in {event["name"] for event in events}
    assert "allreduce" in trace.summary()
    with pytest.raises(pardev.Error, match="absent"):
        pardev.Trace(tmp_path / "absent" / "trace.json")


def test_a_plugin_adds_devices(context, tmp_path):
    with pytest.raises(pardev.Error, match=r"absent\.so"):
        context.load_plugin(tmp_path / "absent.so")
    plugin = Path(os.environ.get("PARDEV_BUILD", "build"), "lib/pardev-opencl.so")
    if not plugin.exists():
        pytest.skip("the OpenCL plugin was not built")
    pardev.load_plugin(plugin)
    with pardev.device("OPENCL:0"):
        x = pardev.tensor([1.0, 2.0])
    assert (x.device.type, x.tolist()) == ("OPENCL", [1, 2])


def inside(block):
    with block:
        yield


def test_a_generators_block_may_end_out_of_turn(context, two):
    other = context.device("cpu:3")
    dropped = inside(other)
    next(dropped)
    with two:
        dropped.close()
        assert pardev.ones(1).device == two
        outliving = inside(pardev.timeout(60))
        next(outliving)
    assert str(pardev.ones(1).device) == "CPU:0"
    with other:
        outliving.close()
        assert pardev.ones(1).device == other


def test_a_generators_block_may_outlive_a_gradient_or_end_on_another_thread(context, two):
    x, batches = pardev.ones(1), inside(pardev.timeout(60))
    pardev.gradients(lambda: next(batches) or x * x, x)
    assert (x + 1).item() == 2
    batches.close()
    prefetched = inside(context.device("cpu:3"))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(next, prefetched).result()
    with two:
        prefetched.close()
        assert pardev.ones(1).device == two


def test_an_inner_timeout_does_not_lengthen_an_outer_one():
    with pytest.raises(TimeoutError), pardev.timeout(0), pardev.timeout(60):
        pardev.ones(1)


def test_a_context_that_is_lent_stays_open_after_its_block(two):
    for lent in two.context, pardev.current_context(), pardev.default_context():
        for _ in range(2):
            with lent:
                assert pardev.ones(1).device.context == lent


def test_what_is_not_queued_still_follows_the_queued_ops(two):
    v = pardev.Variable(pardev.zeros(200_000))

    def read_in(block):
        with block:
            return v.numpy()[0]

    reads = [
        lambda: two.run(v.numpy)[0][0],
        lambda: read_in(pardev.Executor()),
        lambda: read_in(pardev.default_context()),
    ]
    for read in reads:
        v.assign(0)
        with pardev.Executor():
            for _ in range(50):
                v += 1
            assert read() == 50


def test_a_trace_in_an_executors_block_has_its_ops(context):
    with pardev.Executor(), pardev.Trace() as trace:
        pardev.tanh(pardev.random_normal(200_000, seed=0))
    assert "tanh" in trace.summary()


def test_a_number_heals_a_variable_that_a_failure_has_poisoned(mirror):
    v, *moments = (pardev.Variable([1.0, 2.0]) for _ in range(3))
    with pytest.raises(ValueError, match="counts from 1"), pardev.Executor():
        pardev.apply_adam(v, *moments, pardev.ones(2), 0.1, pardev.replica_id())
    v.assign(3)
    assert_close(v, [3, 3])
    ragged = pardev.Variable(pardev.shard(range(5)))
    ragged.assign(2)
    assert pardev.allreduce(ragged.sum()).item() == 10


def test_a_copy_of_a_device_is_the_device_and_pickling_is_refused(context, two):
    for thing in context, two, pardev.Executor():
        assert copy.copy(thing) is copy.deepcopy([thing])[0] is thing
        with pytest.raises(TypeError, match="each process makes its own"):
            pickle.dumps(thing)


def test_no_message_names_a_function_of_c(two):
    with two:
        x = pardev.ones(1)
    for misuse in [pardev.Trace().summary, x.__dlpack__, lambda: pardev.parallel(name="a b")]:
        with pytest.raises((pardev.Error, BufferError)) as raised:
            misuse()
        assert "pdv_" not in str(raised.value)
