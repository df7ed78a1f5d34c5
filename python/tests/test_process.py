"""Signals, exit, fork and leaks."""

import contextlib
import contextvars
import gc
import os
import re
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
import weakref
from pathlib import Path

import numpy as np
import pytest

import pardev


@contextlib.contextmanager
def signal_soon(handler=signal.default_int_handler):
    previous = signal.signal(signal.SIGUSR1, handler)
    # To another thread, so that it does not even wake the one that waits.
    timer = threading.Timer(0.03, signal.raise_signal, [signal.SIGUSR1])
    timer.start()
    try:
        yield
    finally:
        timer.join()
        signal.signal(signal.SIGUSR1, previous)


def forever():
    return pardev.while_loop(lambda x: x == x, lambda x: (x,), pardev.tensor(1))[0]


def spin():
    while True:
        pass


def wait_in_op(device):
    with device:
        forever()


def wait_for_tensor(device):
    with device, pardev.Executor():
        forever().item()


def wait_for_executor(device):
    with device, pardev.Executor():
        forever()


def wait_at_the_in_flight_limit(device):
    with device, pardev.Executor(in_flight_limit=1):
        forever()
        pytest.fail("it did not wait")


WAITS = {
    "op": wait_in_op,
    "op on this thread": lambda device: forever(),
    "tensor": wait_for_tensor,
    "executor": wait_for_executor,
    "in-flight limit": wait_at_the_in_flight_limit,
    "attach": lambda device: device.attach(0).__enter__(),
    "python on replicas": lambda device: device.run(spin),
    "collective": lambda device: device.run(
        lambda: pardev.barrier() if pardev.replica() else spin()
    ),
}


@pytest.mark.parametrize("wait", WAITS)
def test_a_signal_ends_the_wait_and_the_device_goes_on(two, wait):
    with pytest.raises(KeyboardInterrupt), signal_soon():
        WAITS[wait](two)
    with two:
        assert pardev.allreduce(pardev.ones(1)).item() == 2


def test_a_signal_ends_the_collective_of_an_attached_main_thread(two):
    done = threading.Event()

    def idle():
        with two.attach(1):
            done.wait()

    other = threading.Thread(target=idle)
    other.start()
    with pytest.raises(KeyboardInterrupt), two.attach(0), signal_soon():
        pardev.barrier()
    done.set()
    other.join()


def test_a_handler_that_does_not_raise_runs_during_the_wait_and_cancels_nothing(two):
    go = threading.Event()
    seen = []

    def handler(*_):
        seen.append((pardev.ones(1) + 1).item())
        go.set()

    with signal_soon(handler):
        assert two.run(lambda: go.wait() and pardev.allreduce(pardev.ones(1)).item()) == [2, 2]
    assert seen == [2]


def test_ctrl_c_in_a_blocked_collective_ends_the_program_though_a_replica_is_stuck():
    code = """if True:
        import pardev, time
        def step():
            pardev.barrier()
            if pardev.replica() == 3:
                print("blocked", flush=True)
                time.sleep(1000)
            pardev.allreduce(pardev.ones(1))
        try:
            with pardev.Context(cpus=4) as context:
                context.parallel("cpu:*").run(step)
        except KeyboardInterrupt:
            print("interrupted")
    """
    with subprocess.Popen(
        [sys.executable, "-c", code],
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's & ignores it
    ) as child:
        try:
            assert child.stdout.readline() == "blocked\n"
            time.sleep(0.05)
            child.send_signal(signal.SIGINT)
            assert (child.communicate(timeout=30)[0], child.returncode) == ("interrupted\n", 0)
        finally:
            child.kill()


@contextlib.contextmanager
def held_up(device):
    """Keeps the device's threads in a callback that no signal reaches."""
    started, go = threading.Event(), threading.Event()
    blocker = threading.Thread(target=device.run, args=[lambda: (started.set(), go.wait())])
    blocker.start()
    started.wait()
    try:
        yield
    finally:
        go.set()
        blocker.join()


def test_an_executor_can_be_dropped_while_its_ops_are_held_up(two):
    with held_up(two):
        with pytest.raises(KeyboardInterrupt), two, pardev.Executor():
            x = pardev.ones(1)
            raise KeyboardInterrupt
        gc.collect()
        assert not x.is_done
    with pytest.raises(pardev.Error, match="cancelled"):
        x.wait()


def queue(executor, work):
    """Without the wait at the end of a block."""
    return contextvars.copy_context().run(lambda: executor.__enter__() and work())


def test_closing_reports_a_queued_failure(context):
    executor = pardev.Executor()
    queue(executor, lambda: pardev.div(1, pardev.tensor(0)))
    with pytest.raises(pardev.InvalidArgumentError, match="div"):
        context.close()


def test_closing_does_not_report_a_cancellation(context):
    executor = pardev.Executor()
    endless = queue(executor, forever)
    executor.cancel()
    context.close()
    assert endless.is_done


def test_closing_gives_up_on_a_callback_at_the_deadline_and_can_be_tried_again(context, two):
    with held_up(two), pytest.raises(TimeoutError), pardev.timeout(0.01):
        context.close()
    assert two.run(pardev.replica) == [0, 1]


@pytest.mark.parametrize("ending", ["signal", "exception"])
def test_endless_queued_work_does_not_hold_up_the_end_of_a_context(ending):
    with pytest.raises(KeyboardInterrupt), pardev.Context(cpus=1) as context:
        executor = pardev.Executor()
        endless = queue(executor, forever)
        if ending == "exception":
            raise KeyboardInterrupt
        with signal_soon():
            context.close()
    with pytest.raises(pardev.Error, match="closed"):
        context.devices()
    assert not endless.is_done
    executor.cancel()


def test_a_run_works_in_atexit_and_is_refused_after_it(run_script):
    output = run_script("""
        import atexit, os
        class Late:
            def __del__(self, device=pardev.parallel("cpu:0,cpu:0"), write=os.write):
                try:
                    device.run(int)
                except Exception as error:
                    write(1, str(error).encode())
        late = Late()
        atexit.register(lambda: print(pardev.parallel("cpu:0").run(int), flush=True))
    """)
    assert output.startswith("[0]\n")
    assert "the interpreter is exiting" in output


def test_the_child_of_a_replica_ends_with_its_callback(run_script):
    output = run_script("""
        import os, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
        def fork(divisor):
            child = os.fork()
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) if child else 1 / divisor
        device = pardev.parallel("cpu:0,cpu:0")
        print(device.run(lambda: fork(pardev.replica())))
    """)
    assert output == "[1, 0]\n"


def test_exit_with_live_objects_and_busy_daemon_threads(run_script):
    output = run_script("""
        import atexit, threading
        context = pardev.Context(cpus=2)
        first, second, third = (context.parallel("cpu:*") for _ in range(3))
        started = threading.Barrier(5)
        square = pardev.function(lambda x: x @ x)

        def repeat(action):
            started.wait()
            try:
                while True:
                    action()
            except pardev.Error as error:
                assert "exiting" in str(error), error

        def ops():
            with first:
                square(pardev.ones((64, 64)))

        def attached(index):
            with third.attach(index):
                pardev.barrier()

        def runs():
            second.run(pardev.barrier)

        for action in [ops, runs, lambda: attached(0), lambda: attached(1)]:
            threading.Thread(target=repeat, args=[action], daemon=True).start()
        started.wait()
        with context.device("cpu:0"):
            live = pardev.Variable(1), pardev.Executor(), pardev.Trace(), square(pardev.ones(1))
        print(second.run(pardev.replica))
    """)
    assert output == "[0, 1]\n"


def test_a_forked_child_starts_afresh(run_script):
    output = run_script("""
        import os, sys, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
        with pardev.parallel("cpu:0,cpu:0"), pardev.Executor():
            x = pardev.ones(1).wait()
            if os.fork() == 0:
                try:
                    x + x
                except pardev.Error as error:
                    print(error.code.name, "fork" in str(error))
                with pardev.parallel("cpu:0,cpu:0,cpu:0"):
                    print(pardev.allreduce(pardev.ones(1)).item())
                sys.exit()
            print(os.wait()[1], pardev.allreduce(x).item())
    """)
    assert output == "FAILED_PRECONDITION True\n3.0\n0 2.0\n"


def test_importing_needs_no_other_package_and_starts_no_thread(run_script):
    output = run_script("""
        import os, sys
        print(len(os.listdir("/proc/self/task")), {"numpy", "pytest"} & set(sys.modules))
    """)
    assert output == "1 set()\n"


def test_a_system_library_that_cannot_be_loaded_is_named_with_its_package(tmp_path):
    (library,) = set(re.findall(r"libblis\.so\.\d+", Path("/proc/self/maps").read_text()))
    (tmp_path / library).touch()
    command = ["env", f"LD_LIBRARY_PATH={tmp_path}", sys.executable, "-c", "import pardev"]
    errors = subprocess.run(command, capture_output=True, text=True, timeout=60).stderr
    assert re.search(rf"ImportError: .*{library}.*\n.*apt-get install .*libblis-serial-dev", errors)


def test_a_context_that_is_dropped_ends_its_threads():
    def threads():
        return set(os.listdir("/proc/self/task"))

    before = threads()
    with pardev.Context(cpus=3).parallel("cpu:*") as device, pardev.Executor():
        device.run(pardev.function(lambda: pardev.ones(1)))
        started = threads() - before
    del device
    deadline = time.monotonic() + 10  # the kernel lists a thread for a moment after its join
    while started & threads() and time.monotonic() < deadline:
        time.sleep(0.001)
    assert (len(started), started & threads()) == (4, set())


def test_a_failed_run_keeps_nothing_alive(two):
    def step(_):
        raise KeyError

    array = np.ones(1)
    alive = weakref.ref(array)
    gc.disable()
    try:
        with contextlib.suppress(KeyError):
            two.run(step, array)
        del array
        assert alive() is None
    finally:
        gc.enable()


def test_no_call_leaks(context, two, tmp_path):
    array = np.ones((2, 2), np.float32)
    path = tmp_path / "x.safetensors"
    pardev.save(path, {"x": pardev.ones(1)}, {"key": "value"})

    def everything():
        with two, pardev.Executor(), pardev.timeout(60):
            x = pardev.shard(array) + pardev.from_dlpack(array) * 2
            pardev.function(lambda x: pardev.mean_gradients(lambda: x * x, x))(x)
            pardev.allreduce([x, pardev.load(path)["x"]])
        repr(x), x.tolist(), np.from_dlpack(pardev.unpack(x)[0]), context.devices()
        two.run(lambda: pardev.allreduce_(array.copy()))
        for bad in [lambda: x + "1", lambda: x.reshape(5), lambda: two.run(int, "x")]:
            with contextlib.suppress(TypeError, ValueError):
                bad()

    def measure():
        for _ in range(20):
            everything()
        gc.collect()
        watched = array, context._handle, two._handle, pardev.Tensor
        return [*map(sys.getrefcount, watched)], len(tracemalloc.take_snapshot().traces)

    tracemalloc.start()
    try:
        (counts, blocks), (later_counts, later_blocks) = [measure() for _ in range(3)][1:]
    finally:
        tracemalloc.stop()
    assert later_counts == counts
    assert later_blocks - blocks < 20  # less than one a round
