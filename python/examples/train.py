"""Trains a small network with pardev alone: is a point inside the unit circle?

The step is recorded once. Each replica then replays it on its own rows, without Python.
"""

import argparse
import math
import sys

import pardev
from pardev import Tensor, Variable

HIDDEN = 32
BATCH = 256
STEPS = 400


def examples(count: int, counter: int) -> tuple[Tensor, Tensor]:
    """Points and their labels, each replica taking its share of the rows."""
    with pardev.device("cpu:0"):
        points = pardev.random_normal((count, 2), seed=0, counter=counter)
    points = pardev.shard(points)
    return points, ((points * points).sum(1) < 1).astype("int64")


def layer(inputs: int, outputs: int, seed: int) -> list[Variable]:
    weight = pardev.random_normal((inputs, outputs), seed=seed) / math.sqrt(inputs)
    return [Variable(weight), Variable(pardev.zeros(outputs))]


def logits(parameters: list[Variable], points: Tensor) -> Tensor:
    w0, b0, w1, b1 = parameters
    return pardev.relu(points @ w0 + b0) @ w1 + b1


@pardev.function
def step(parameters: list[Variable], points: Tensor, labels: Tensor) -> Tensor:
    loss, gradients = pardev.mean_gradients(
        lambda: pardev.cross_entropy(logits(parameters, points), labels), parameters
    )
    for parameter, gradient in zip(parameters, gradients, strict=True):
        pardev.apply_sgd(parameter, gradient, 0.5)
    return loss


def train(device: pardev.Device) -> None:
    with device:
        parameters = layer(2, HIDDEN, seed=1) + layer(HIDDEN, 2, seed=2)
        for index in range(STEPS):
            loss = step(parameters, *examples(BATCH, index))
            if index % 100 == 0:
                print(f"step {index}: loss {loss:.4f}")
        pardev.assert_mirrored(*parameters)

        points, labels = examples(2000, STEPS)
        is_right = logits(parameters, points).argmax(1) == labels
        accuracy = pardev.allreduce(is_right.astype("float32").sum()) / 2000
    print(f"replicas: {device.replicas}, accuracy: {accuracy:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", default="auto", help="one for each replica; they may repeat")
    try:
        train(pardev.parallel(parser.parse_args().devices))
    except pardev.Error as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
