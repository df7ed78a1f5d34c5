"""Compares train_transformer with the same model in eager PyTorch: its first losses, and its speed.

Both start from the weights that train_transformer saves before its first step, and take the same
batches. PyTorch gets its fastest forms: fused attention, one product for queries, keys and values,
fused Adam, and whichever is quicker of one pass and the program's passes. It is not replicated, and
has a thread for each of the program's replicas. Flags that are not listed go to the program.
"""

import argparse
import gzip
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

SKIPPED = 77

try:
    import torch
    from torch.nn import functional
except ModuleNotFoundError as absence:
    print(f"PyTorch is not installed: {absence}", file=sys.stderr)
    sys.exit(SKIPPED)

COMPARED_STEPS = 10
TOLERANCE = 1e-3

# As in examples/train_transformer.c and examples/support/text.[ch].
DEFAULT_TEXT = Path("/usr/share/doc/jargon-text/jargon.txt.gz")
DEFAULT_STEPS = 2000
RISING_STEPS = 20
PEAK_LEARNING_RATE = 4e-3
LAST_LEARNING_RATE = 1e-5
MOST_GRADIENT_NORM = 1.0
MOST_HELD_OUT = 64 << 10


def split_mix(state: int) -> Iterator[int]:
    while True:
        bits = state = (state + 0x9E3779B97F4A7C15) % 2**64
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        yield bits ^ bits >> 31


def read_checkpoint(path: Path) -> tuple[dict[str, int], dict[str, torch.Tensor]]:
    content = bytearray(path.read_bytes())
    data_start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:data_start])
    numbers = {key: int(value) for key, value in header.pop("__metadata__").items()}
    weights = {}
    for name, entry in header.items():
        if name != "loss" and not name.startswith("adam."):
            start, end = (data_start + offset for offset in entry["data_offsets"])
            flat = torch.frombuffer(content[start:end], dtype=torch.float32)
            weights[name] = flat.reshape(entry["shape"]).clone()
    return numbers, weights


class Trainer:
    def __init__(self, checkpoint: Path, text: bytes, accumulates: bool) -> None:
        self.numbers, self.weights = read_checkpoint(checkpoint)
        for layer in range(self.numbers["layers"]):
            parts = [self.weights.pop(f"layer{layer}.{name}") for name in ("query", "key", "value")]
            self.weights[f"layer{layer}.project"] = torch.cat(parts, dim=1)
        self.parameters = [weight.requires_grad_() for weight in self.weights.values()]
        self.optimizer = torch.optim.Adam(self.parameters, fused=True)
        self.passes = self.numbers["accumulate"] if accumulates else 1
        self.steps_made = 0
        train_bytes = bytearray(text[: -min(len(text) // 10, MOST_HELD_OUT)])
        train = torch.frombuffer(train_bytes, dtype=torch.uint8)
        self.windows = train.unfold(0, self.numbers["context"] + 1, 1)

    def normalize(self, x: torch.Tensor, name: str) -> torch.Tensor:
        scale, bias = self.weights[f"{name}.scale"], self.weights[f"{name}.bias"]
        return functional.layer_norm(x, scale.shape, scale, bias)

    def total_loss(self, windows: torch.Tensor) -> torch.Tensor:
        weights = self.weights
        x = functional.embedding(windows[:, :-1], weights["byte_embedding"])
        x = x + weights["position_embedding"]
        for layer in (f"layer{index}" for index in range(self.numbers["layers"])):
            projected = self.normalize(x, f"{layer}.attention_norm") @ weights[f"{layer}.project"]
            split = projected.unflatten(-1, (3, self.numbers["heads"], -1))
            queries, keys, values = (part.transpose(1, 2) for part in split.unbind(2))
            heads = functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)
            x = x + heads.transpose(1, 2).flatten(2) @ weights[f"{layer}.merge"]
            hidden = self.normalize(x, f"{layer}.perceptron_norm") @ weights[f"{layer}.expand"]
            x = x + functional.gelu(hidden) @ weights[f"{layer}.contract"]
        logits = self.normalize(x, "final_norm") @ weights["output"]
        labels = windows[:, 1:].flatten()
        return functional.cross_entropy(logits.flatten(0, 1), labels, reduction="sum")

    def step(self) -> float:
        self.steps_made += 1
        stream = split_mix(next(split_mix(self.numbers["seed"])) ^ self.steps_made)
        starts = [next(stream) % len(self.windows) for _ in range(self.numbers["batch"])]
        batch = self.windows[starts].long()

        self.optimizer.zero_grad()
        mean = 0.0
        for windows in batch.chunk(self.passes):
            share = self.total_loss(windows) / (len(batch) * self.numbers["context"])
            torch.autograd.backward(share)
            mean += share.item()
        torch.nn.utils.clip_grad_norm_(self.parameters, MOST_GRADIENT_NORM, foreach=True)
        left = max(0, 1 - self.steps_made / DEFAULT_STEPS)
        rate = LAST_LEARNING_RATE + (PEAK_LEARNING_RATE - LAST_LEARNING_RATE) * left
        self.optimizer.param_groups[0]["lr"] = rate * min(1, self.steps_made / RISING_STEPS)
        self.optimizer.step()
        return mean

    def step_us(self, steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            self.step()
        return (time.perf_counter() - start) * 1e6 / steps


def run(command: list[str], steps: int, *flags: str) -> dict[str, Any]:
    ended = subprocess.run(
        [*command, "--json", "--steps", str(steps), *flags],
        capture_output=True,
        text=True,
        check=False,
    )
    if ended.returncode != 0:
        sys.exit(ended.stderr.strip())
    return json.loads(ended.stdout)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--program", default="build/bin/train_transformer")
    parser.add_argument("--data", type=Path, default=DEFAULT_TEXT)
    parser.add_argument("--rounds", type=int, default=5, help="each side keeps its best")
    parser.add_argument("--round-steps", type=int, default=100)
    options, flags = parser.parse_known_args()
    command = [options.program, "--data", str(options.data), *flags]

    with tempfile.TemporaryDirectory() as folder:
        checkpoint = Path(folder, "initial.safetensors")
        torch.set_num_threads(run(command, 0, "--save", str(checkpoint))["replicas"])
        text = options.data.read_bytes()
        text = gzip.decompress(text) if text.startswith(b"\x1f\x8b") else text
        peers = [Trainer(checkpoint, text, accumulates) for accumulates in (True, False)]

    matches = True
    for step in range(1, COMPARED_STEPS + 1):
        ours = run(command, step)["loss"]
        theirs = [peer.step() for peer in peers]
        matches &= all(abs(ours - loss) <= TOLERANCE for loss in theirs)
        print(f"step {step:2}: pardev {ours:.6f}, PyTorch {theirs[0]:.6f}", flush=True)
    print(f"the losses {'match' if matches else 'DIFFER'}, with a tolerance of {TOLERANCE}")

    our_us = their_us = float("inf")
    for _ in range(options.rounds):
        our_us = min(our_us, run(command, options.round_steps)["step_us"])
        their_us = min(their_us, *(peer.step_us(options.round_steps) for peer in peers))
    print(f"a step: pardev {our_us:.0f} us, PyTorch {torch.__version__} {their_us:.0f} us")
    print(f"speed-up: {their_us / our_us:.2f}x")
    return 0 if matches and our_us < their_us else 1


if __name__ == "__main__":
    sys.exit(main())
