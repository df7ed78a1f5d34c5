"""Exchange with NumPy and PyTorch, and when their deleters run."""

import os
import sys
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest

import pardev

ROOT = Path(__file__).resolve().parents[2]


class Legacy:
    """A producer from before DLPack had versions."""

    def __init__(self, array):
        self.array = array
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def test_a_transposed_import_is_summed_right(two):
    with two:
        x = pardev.from_dlpack(np.array([[0, 1], [2, 3]]).T)
        assert pardev.allreduce(x).tolist() == [[0, 4], [2, 6]]


@pytest.mark.parametrize("producer", [np.asarray, Legacy])
def test_every_layout_gives_the_right_values(two, producer):
    base = np.arange(24.0).reshape(2, 3, 4)
    misaligned = np.frombuffer(bytearray(b"\0" + base.tobytes()), offset=1)
    repeated = np.lib.stride_tricks.as_strided(base, (2, 4), (0, 8))
    for array in [base, base[::-1, :, ::-2], base[1, 1:], base[:, :0], misaligned, repeated]:
        with two:
            doubled = pardev.allreduce(pardev.from_dlpack(producer(array)))
        np.testing.assert_array_equal(doubled.numpy(), 2 * array, strict=True)


def test_every_dtype_goes_both_ways():
    for dtype in set(pardev.DType) - {pardev.bfloat16}:
        array = np.array([0, 1, 1], dtype.name)
        x = pardev.from_dlpack(array)
        for back in np.from_dlpack(x), np.asarray(x), np.from_dlpack(Legacy(x)):
            np.testing.assert_array_equal(back, array, strict=True)
    with pytest.raises(pardev.Error):
        pardev.from_dlpack(np.ones(1, np.complex64))
    with pytest.raises(TypeError, match="astype"):
        pardev.ones(1, "bfloat16").numpy()


def test_memory_is_shared_only_when_asked():
    array = np.arange(100.0)
    shared = np.from_dlpack(pardev.from_dlpack(array, copy=False))
    assert np.shares_memory(shared, array)
    assert not shared.flags.writeable
    x = pardev.tensor(array)
    assert not np.shares_memory(np.asarray(x, copy=False), array)
    for own in x.numpy(), np.from_dlpack(x, copy=True):
        own[1] = 9
    assert x[1].item() == 1
    with pytest.raises(BufferError):
        pardev.from_dlpack(array[::2], copy=False)


def test_a_parallel_tensor_is_exported_only_by_its_replicas(two):
    with two:
        x = pardev.shard([1, 2, 3])
    with pytest.raises(BufferError):
        np.from_dlpack(x)
    assert two.run(lambda: np.from_dlpack(x).tolist()) == [[1, 2], [3]]


def test_an_export_outlives_its_tensor_and_context():
    with pardev.Context(cpus=1):
        array = np.from_dlpack(pardev.arange(100))
    assert array.sum() == 4950


def test_a_capsule_is_used_once():
    class Stale(Legacy):
        def __dlpack__(self, **_):
            return capsule

    capsule = np.ones(1).__dlpack__()
    pardev.from_dlpack(Stale(np.ones(1)))
    with pytest.raises(TypeError, match="has not been used"):
        pardev.from_dlpack(Stale(np.ones(1)))


def test_a_producers_exception_is_raised_as_it_is():
    with pytest.raises(BufferError, match="byte order"):
        pardev.from_dlpack(np.ones(1, np.dtype(float).newbyteorder()))


def test_an_import_is_released_once_however_it_ends():
    array = np.ones(100)
    before = sys.getrefcount(array)
    x = pardev.from_dlpack(array)
    unused = x.__dlpack__(max_version=(1, 0))
    del x
    assert sys.getrefcount(array) == before + 1
    del unused
    pardev.tensor(array)
    with pytest.raises(BufferError):
        pardev.from_dlpack(array[::2], copy=False)
    assert sys.getrefcount(array) == before


def test_the_last_use_of_an_import_may_end_on_a_worker_while_python_waits(four):
    started, go = threading.Event(), threading.Event()
    blocker = threading.Thread(target=four.run, args=[lambda: (started.set(), go.wait())])
    blocker.start()
    started.wait()
    array = np.ones(100)
    deleted_on = []
    weakref.finalize(array, lambda: deleted_on.append(threading.current_thread()))
    borrowed = pardev.from_dlpack(array)
    with four, pardev.Executor():
        total = pardev.allreduce(pardev.replicate(borrowed).sum())
        del array, borrowed
        assert not deleted_on
        go.set()
    blocker.join()
    assert total.item() == 400
    assert deleted_on in ([threading.main_thread()], [blocker])


def test_imports_may_end_on_workers_as_the_interpreter_exits(run_script):
    output = run_script("""
        import numpy as np
        device = pardev.Context(cpus=4).parallel("cpu:*")
        with device.components[0]:
            kept = pardev.from_dlpack(np.ones(100))
            imports = [pardev.from_dlpack(np.ones(100_000)) for _ in range(100)]
        exported = np.from_dlpack(kept)
        device.__enter__()
        pardev.Executor().__enter__()
        while imports:
            pardev.allreduce(pardev.replicate(imports.pop()))
        print("leaving")
    """)
    assert output == "leaving\n"


def test_simulated_gpus_export_and_import_in_stream_order(run_script):
    if not Path(os.environ.get("PARDEV_BUILD", "build"), "lib/simulator/libcuda.so.1").exists():
        pytest.skip("the GPU simulator was not built")
    code = """
        import numpy as np
        def exchange():
            with pardev.parallel("gpu:*"):
                x = pardev.unpack(pardev.allreduce(pardev.shard(np.arange(4.0))))[1]
            with x.device:
                print(x.__dlpack_device__(), (pardev.from_dlpack(x, copy=False) + 1).tolist())
            print(np.from_dlpack(x, device="cpu"), np.asarray(x))
        with pardev.Context():  # the simulator reports what is left at exit
            exchange()
    """
    output = run_script(code, [ROOT / "tools/with-simulated-gpus", "2"])
    assert output == "(2, 1) [3.0, 5.0]\n[2. 4.] [2. 4.]\n"


def test_pytorch_both_ways(torch):
    source = torch.arange(6, dtype=torch.bfloat16).reshape(2, 3)
    assert torch.from_dlpack(pardev.from_dlpack(source)).data_ptr() == source.data_ptr()
    assert torch.equal(torch.from_dlpack(pardev.tensor(source.T) * 2), source.T * 2)
    assert pardev.zeros(1, torch.float16).dtype is pardev.float16


def test_pytorch_in_place(torch, two):
    def step():
        gradient = torch.full((3,), pardev.replica() + 1.0)
        pardev.allreduce_(gradient)
        return gradient.tolist()

    assert two.run(step) == [[3, 3, 3]] * 2
