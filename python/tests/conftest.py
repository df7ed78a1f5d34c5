import subprocess
import sys
import textwrap

import pytest

import pardev


def pytest_addoption(parser):
    parser.addoption("--like-cmocka", action="store_true", help="report as tools/test expects")


@pytest.hookimpl(wrapper=True)
def pytest_report_teststatus(report, config):
    category, letter, word = yield
    if not config.getoption("--like-cmocka") or not letter:
        return category, letter, word
    verdict = {"passed": "      OK", "skipped": " SKIPPED"}.get(category, " FAILED ")
    reason = f": {report.longrepr[2]}" if category == "skipped" else ""
    name = report.nodeid.rpartition("/")[2]
    return category, f"\n[ RUN      ] {name}\n[ {verdict} ] {name}{reason}", word


@pytest.fixture
def context():
    with pardev.Context(cpus=4, gpus=0, collective_seconds=20) as context:
        yield context


@pytest.fixture
def two(context):
    return context.parallel("cpu:0-1")


@pytest.fixture
def four(context):
    return context.parallel("cpu:*")


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="PyTorch is not installed")


@pytest.fixture
def run_script():
    """Runs code in a new interpreter, which must end well and silently; returns what it printed."""

    def run(code, launcher=()):
        command = [*launcher, sys.executable, "-c", "import pardev\n" + textwrap.dedent(code)]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert (ended.returncode, ended.stderr) == (0, "")
        return ended.stdout

    return run
