"""Files and checkpoints, against NumPy's and safetensors' own readers and writers."""

import errno

import numpy as np
import pytest

import pardev
from pardev.testing import assert_close

reference = pytest.importorskip("safetensors.numpy")

ROWS = np.arange(10, dtype=np.float32).reshape(5, 2)


def test_safetensors_both_ways(two, tmp_path):
    path = tmp_path / "é.safetensors"
    reference.save_file({"rows": ROWS, "flag": np.array(True)}, path, {"by": "them"})
    with pardev.File(path) as file, two:
        assert file.entries == {"flag": (pardev.bool, ()), "rows": (pardev.float32, (5, 2))}
        assert file.metadata == {"by": "them"}
        assert_close(file.load("rows", shard=True), pardev.shard(ROWS))
        with pytest.raises(pardev.NotFoundError, match="absent"):
            file.load("absent")
    with pytest.raises(pardev.Error, match="closed"):
        file.load("rows")
    pardev.save(path, {"twice": pardev.load(path)["rows"] * 2}, {"by": "us"})
    np.testing.assert_array_equal(reference.load_file(path)["twice"], ROWS * 2, strict=True)


def test_npy_both_ways(tmp_path):
    path = tmp_path / "rows.npy"
    np.save(path, ROWS.T)
    pardev.save_npy(path, pardev.load_npy(path) + 1)
    np.testing.assert_array_equal(np.load(path), ROWS.T + 1, strict=True)


def test_a_missing_file_is_pythons_own_error_and_keeps_its_name(tmp_path):
    with pytest.raises(FileNotFoundError, match="/pdv_pack") as raised:
        pardev.restore_checkpoint(tmp_path / "pdv_pack", {})
    assert raised.value.code == pardev.Code.NOT_FOUND


def test_bad_files_and_contents_are_refused(tmp_path):
    path = tmp_path / "bad\udcff"
    path.write_bytes(b"\x93NUMPY")
    with pytest.raises(pardev.Error, match="bad"):
        pardev.load(path)
    x = pardev.ones(1)
    for tensors, metadata in [({"a": ROWS}, {}), ({1: x}, {}), ({"a": x}, {"step": 1}), (x, {})]:
        with pytest.raises(TypeError):
            pardev.save(path, tensors, metadata)
    with pytest.raises(ValueError, match="null"):
        pardev.save(path, {"a\0b": x})
    assert path.read_bytes() == b"\x93NUMPY"


@pytest.mark.mirrored(replicas=3)
def test_a_checkpoint_restores_every_variable_or_none(mirror, tmp_path):
    path = tmp_path / "state.safetensors"
    state = {"w": pardev.Variable(ROWS), "seen": pardev.Variable(pardev.replica_id())}
    pardev.save_checkpoint(path, state, {"step": "5"}, per_replica=["seen"])
    np.testing.assert_array_equal(reference.load_file(path)["w"], ROWS)
    for variable in state.values():
        variable.assign(7)
    with pytest.raises(pardev.Error, match="extra"):
        pardev.restore_checkpoint(path, state | {"extra": pardev.Variable(0)}, per_replica=["seen"])
    assert_close(state["seen"].read(), 7)
    assert pardev.restore_checkpoint(path, state, per_replica=["seen"]) == {"step": "5"}
    assert_close(state["seen"].read(), pardev.replica_id())
    with pardev.device("cpu:0"):
        alone = pardev.Variable(ROWS * 0)
        pardev.restore_checkpoint(path, {"w": alone}, allow_others=True)
    assert_close(alone, ROWS)


def test_every_missing_file_or_folder_is_pythons_own_error(tmp_path):
    for use in [lambda path: pardev.save(path, {}), pardev.Trace, pardev.load_plugin]:
        with pytest.raises(FileNotFoundError) as raised:
            use(tmp_path / "absent" / "file")
        assert raised.value.errno == errno.ENOENT


def test_per_replica_takes_any_names_but_not_one_string(tmp_path):
    state = {"w": pardev.Variable(0)}
    pardev.save_checkpoint(tmp_path / "state", state, per_replica=iter(state))
    assert list(pardev.load(tmp_path / "state")) == ["w@0"]
    with pytest.raises(TypeError, match="a list of names"):
        pardev.save_checkpoint(tmp_path / "state", state, per_replica="w")
