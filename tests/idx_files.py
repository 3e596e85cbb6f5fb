"""Small torchvision roots of made-up digits: a bright bar whose height tells the class."""

import numpy as np


def idx_bytes(array):
    array = np.asarray(array, dtype=np.uint8)
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, dtype=">u4").tobytes() + array.tobytes()


def write_root(root):
    raw = root / "MNIST" / "raw"
    raw.mkdir(parents=True)
    random = np.random.default_rng(0)
    for prefix, count in ("train", 360), ("t10k", 100):
        labels = random.integers(10, size=count)
        images = random.integers(60, size=(count, 28, 28))
        images[np.arange(count), 4 + 2 * labels] = 255
        (raw / f"{prefix}-images-idx3-ubyte").write_bytes(idx_bytes(images))
        (raw / f"{prefix}-labels-idx1-ubyte").write_bytes(idx_bytes(labels))
    return root
