"""Prints the test accuracy of train_mlp's checkpoint, without pardev: accuracy.py FILE DIR"""

import gzip
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file


def read_idx(name: str, header_bytes: int) -> NDArray[np.uint8]:
    path = next(Path(sys.argv[2]).glob(f"t10k-{name}-*"))
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return np.frombuffer(data, np.uint8, offset=header_bytes)


weights = load_file(sys.argv[1])
x = read_idx("images", 16).reshape(-1, 784).astype(np.float32) / 255
for layer in range(4):
    x = np.maximum(x, 0) if layer else x
    x = x @ weights[f"layer{layer}.weight"] + weights[f"layer{layer}.bias"]
print(np.mean(x.argmax(axis=1) == read_idx("labels", 8)))
