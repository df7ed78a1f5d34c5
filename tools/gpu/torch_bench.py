"""Times the GPU workloads of `pardev bench` in eager PyTorch, the same way and in the same rows."""

import argparse
import itertools
import json
import statistics
import sys
import time
from collections.abc import Callable

SKIPPED = 77

try:
    import torch
except ModuleNotFoundError as absence:
    print(f"PyTorch is not installed: {absence}", file=sys.stderr)
    sys.exit(SKIPPED)

ROUNDS = 7
MIN_ITERATIONS = 4
MIN_ROUND_SECONDS = 0.05
WIDTHS = (784, 256, 128, 100, 10)
BATCH = 128
REPLICAS = 4

Step = Callable[[], object]


def op_single() -> Step:
    x, y = torch.ones(4), torch.ones(4)
    return lambda: x + y


def train_step() -> Step:
    """With fused Adam, the fastest that eager PyTorch has. Neither side uses TF32."""
    layers: list[torch.nn.Module] = []
    for inputs, outputs in itertools.pairwise(WIDTHS):
        layers += [torch.nn.Linear(inputs, outputs), torch.nn.ReLU()]
    model = torch.nn.Sequential(*layers[:-1])
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, fused=True)
    images = torch.rand(BATCH, WIDTHS[0])
    labels = torch.randint(WIDTHS[-1], (BATCH,))

    def step() -> None:
        optimizer.zero_grad()
        torch.autograd.backward(torch.nn.functional.cross_entropy(model(images), labels))
        optimizer.step()

    return step


def tensor_copy(count: int) -> Step:
    return torch.ones(count).clone


def tensor_add(count: int) -> Step:
    x, y = torch.ones(count), torch.ones(count)
    return lambda: x + y


def tensor_sum(count: int) -> Step:
    return torch.ones(count).sum


def tensor_allreduce(count: int) -> Step:
    """NCCL refuses several ranks on one GPU, so this is what one would write instead."""
    first, second, *rest = (torch.ones(count) for _ in range(REPLICAS))

    def step() -> list[torch.Tensor]:
        total = first + second
        for part in rest:
            total += part
        return [total, *(total.clone() for _ in range(REPLICAS - 1))]

    return step


PLAIN = {"op-single": op_single, "train-step": train_step}
# Each with the number of tensors that an iteration must read and write.
SIZED = {
    "tensor-copy": (tensor_copy, 2),
    "tensor-add": (tensor_add, 3),
    "tensor-sum": (tensor_sum, 1),
    "tensor-allreduce": (tensor_allreduce, 2 * REPLICAS),
}


def median_us(step: Step, wait: Step) -> float:
    def time_round(iterations: int) -> float:
        start = time.perf_counter()
        for _ in range(iterations):
            step()
        wait()
        return time.perf_counter() - start

    time_round(1)
    iterations = MIN_ITERATIONS
    while time_round(iterations) < MIN_ROUND_SECONDS:
        iterations *= 2
    rounds = [time_round(iterations) for _ in range(ROUNDS)]
    return statistics.median(rounds) * 1e6 / iterations


def measure(name: str, device: str) -> dict[str, float]:
    kind, _, size = name.rpartition("-")
    # Only while tensors are made: a default device slows every call down.
    with torch.device(device):
        step = PLAIN[name]() if name in PLAIN else SIZED[kind][0](int(size) // 4)
    us = median_us(step, torch.get_device_module(device).synchronize)
    if name in PLAIN:
        return {"us": us}
    return {"us": us, "gb_per_s": SIZED[kind][1] * int(size) / us / 1e3}


def workload(name: str) -> str:
    kind, _, size = name.rpartition("-")
    if name in PLAIN or (kind in SIZED and int(size) > 0 and int(size) % 4 == 0):
        return name
    raise ValueError(name)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("workloads", nargs="+", type=workload)
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        print(f"PyTorch {torch.__version__} has no CUDA device", file=sys.stderr)
        return SKIPPED

    for name in options.workloads:
        row = {"peer": "pytorch", "version": torch.__version__, "workload": name}
        print(json.dumps(row | measure(name, options.device)), flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
