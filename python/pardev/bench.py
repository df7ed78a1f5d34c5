"""Times pardev from Python, as `pardev bench` does from C: two CPU replicas, median of 7 rounds."""

import argparse
import json
import statistics
import time
from collections.abc import Callable

import pardev

ROUNDS = 7
ROUND_SECONDS = 0.05


def microseconds(loop: Callable[[int], None]) -> float:
    """For one iteration of `loop`. Finding how many fill a round is the warm-up."""

    def seconds(iterations: int) -> float:
        start = time.perf_counter()
        loop(iterations)
        return time.perf_counter() - start

    iterations = 4
    while seconds(iterations) < ROUND_SECONDS:
        iterations *= 2
    return statistics.median(seconds(iterations) for _ in range(ROUNDS)) * 1e6 / iterations


def op_fanout(device: pardev.Device) -> float:
    """`x + x` of float32[4] on every replica, waited for and released."""
    with device:
        x = pardev.ones(4)

        def loop(iterations: int) -> None:
            for _ in range(iterations):
                x + x

        return microseconds(loop)


WORKLOADS = {"op-fanout-python": op_fanout}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m pardev.bench", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    options = parser.parse_args()
    for name in options.workloads:
        if name not in WORKLOADS:
            parser.error(f"no workload is named {name!r}; there are: {', '.join(WORKLOADS)}")
    for name in options.workloads or WORKLOADS:
        with pardev.Context(cpus=2, gpus=0) as context:
            us = WORKLOADS[name](context.parallel("cpu:*"))
        row = {"peer": "pardev", "workload": name, "us": round(us, 6)}
        print(json.dumps(row) if options.json else f"{name:<26} {us:12.3f} us", flush=True)


if __name__ == "__main__":
    main()
