"""The examples, the code in the docs, and the benchmark."""

import json
import re
import runpy
import sys
from pathlib import Path

import pytest

import pardev.bench

ROOT = Path(__file__).resolve().parents[2]
BLOCKS = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)


@pytest.fixture
def example(context, monkeypatch, capsys):
    """Runs one as a program, and returns the fields of its last line."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(ROOT / "python/examples" / name), run_name="__main__")
        return dict(re.findall(r"(\w+): ([^,]+)", capsys.readouterr().out.splitlines()[-1]))

    return run


def test_the_example_learns(example):
    result = example("train.py", "--devices", "cpu:0-2")
    assert result["replicas"] == "3"
    assert float(result["accuracy"]) > 0.97
    with pytest.raises(SystemExit, match=r"train\.py: .*tpu"):
        example("train.py", "--devices", "tpu:0")


@pytest.mark.usefixtures("torch")
def test_the_pytorch_example_learns(example):
    result = example("train_torch.py", "--devices", "cpu:0-2")
    assert (result["replicas"], result["identical"]) == ("3", "True")
    assert float(result["accuracy"]) > 0.97


@pytest.mark.parametrize("rows", [2, 100])
def test_pytorch_replicas_with_uneven_or_empty_shares_learn_what_one_would(torch, context, rows):
    code = runpy.run_path(str(ROOT / "python/examples/train_torch.py"))
    torch.manual_seed(0)
    initial = torch.nn.Linear(2, 3)
    batches = [code["spiral"](rows) for _ in range(10)]
    one, three = (
        context.parallel(spec).run(code["train"], initial, batches)[-1]
        for spec in ["cpu:0", "cpu:0-2"]
    )
    assert not torch.equal(one.weight, initial.weight)
    torch.testing.assert_close(three.state_dict(), one.state_dict())


@pytest.mark.usefixtures("context")
@pytest.mark.parametrize("block", range(2))
def test_the_docs_print_what_their_comments_say(block, capsys):
    exec(BLOCKS[block], {})
    promised = re.findall(r"^print\(.*\)  # (.*)", BLOCKS[block], re.MULTILINE)
    assert capsys.readouterr().out.splitlines() == promised != []


def test_the_docs_own_test_passes(mirror):
    names = {}
    block, _for_cluster_test_sh = BLOCKS[2:]
    exec(block, names)
    names["test_mean"](mirror)


def test_the_benchmark_prints_a_row(monkeypatch, capsys):
    monkeypatch.setattr(pardev.bench, "ROUND_SECONDS", 0.001)
    monkeypatch.setattr(sys, "argv", ["bench", "--json"])
    pardev.bench.main()
    row = json.loads(capsys.readouterr().out)
    assert row.pop("us") > 0
    assert row == {"peer": "pardev", "workload": "op-fanout-python"}
