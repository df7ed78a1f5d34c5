"""Trains a PyTorch model on several threads of one process. pardev averages the gradients in place.

Each replica has its own copy of the model and its own rows of every batch. PyTorch releases the
interpreter lock in its kernels, as pardev does in its waits, so the replicas overlap.
"""

import argparse
import copy
import math
import sys

import torch

import pardev

ARMS = 3


def spiral(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Points on the arms of a spiral, and which arm each is on."""
    labels = torch.randint(ARMS, (count,))
    radius = 0.1 + torch.rand(count)
    angle = labels * (2 * math.pi / ARMS) + 4 * radius + 0.2 * torch.randn(count)
    return torch.stack([radius * angle.cos(), radius * angle.sin()], dim=1), labels


def train(
    initial: torch.nn.Module, batches: list[tuple[torch.Tensor, torch.Tensor]]
) -> torch.nn.Module:
    """Runs once on each replica's thread."""
    model = copy.deepcopy(initial)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for batch in batches:
        points, labels = (x.tensor_split(pardev.replicas())[pardev.replica()] for x in batch)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(points), labels).backward()
        # Weighted by rows, so that uneven shares still give the whole batch's mean.
        pardev.allreduce_([p.grad for p in model.parameters()], "mean", weight=len(labels))
        optimizer.step()
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", default="cpu:*", help="one for each replica; they may repeat")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch", type=int, default=256, help="rows a step, over all replicas")
    options = parser.parse_args()
    if options.steps < 1 or options.batch < 1:
        parser.error("--steps and --batch must be 1 or more")

    torch.set_num_threads(1)  # a replica has one core
    torch.manual_seed(0)  # the generator is shared, so only this thread draws from it
    initial = torch.nn.Sequential(
        torch.nn.Linear(2, 64),
        torch.nn.ReLU(),
        torch.nn.Linear(64, 64),
        torch.nn.ReLU(),
        torch.nn.Linear(64, ARMS),
    )
    batches = [spiral(options.batch) for _ in range(options.steps)]
    try:
        models = pardev.parallel(options.devices).run(train, initial, batches)
    except pardev.Error as error:
        sys.exit(f"{parser.prog}: {error}")

    points, labels = spiral(2000)
    accuracy = (models[0](points).argmax(1) == labels).float().mean().item()
    weights = [torch.nn.utils.parameters_to_vector(model.parameters()) for model in models]
    identical = all(torch.equal(each, weights[0]) for each in weights)
    print(f"replicas: {len(models)}, accuracy: {accuracy:.3f}, identical: {identical}")


if __name__ == "__main__":
    main()
