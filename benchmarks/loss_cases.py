"""The batches and interfaces that `benchmarks.losses` times."""

from typing import NamedTuple

import torch

F32, BF16 = torch.float32, torch.bfloat16


class Case(NamedTuple):
    """`interface` is one of:

    - function: `label_information`, with backward through the mean residual;
    - per-sample: the same, with an upstream gradient of its own for each label;
    - residual, predictive: the two losses;
    - metric: `update` alone; loss + metric: both;
    - regression: the predictive loss of a Normal, beside its negative log likelihood alone;
    - linear: `linear_label_information`, from `hidden` features.

    With `tags`, each logit has a yes-or-no label, and the rivals are binary cross entropy.
    """

    interface: str
    shape: tuple[int, ...]
    dtype: torch.dtype = F32
    soft: bool = False
    weighted: bool = False
    smoothing: float = 0.0
    tokens: bool = False  # the logits are (batch, length, classes) in memory
    backward: bool = True
    hidden: int = 0
    tags: bool = False
    nan_checks: bool = True  # MeanMetric's default, in the rivals

    @property
    def has_classes(self) -> bool:
        return not self.tags and self.interface != "regression"

    def __str__(self) -> str:
        notes = {
            "tags": self.tags,
            "bf16": self.dtype == BF16,
            "soft": self.soft,
            "weights": self.weighted,
            "smoothing": self.smoothing,
            "transposed": self.tokens,
            "forward only": not self.backward,
            "no NaN checks": not self.nan_checks,
            f"{self.hidden} features": self.hidden,
        }
        return ", ".join([self.interface, " × ".join(map(str, self.shape)), *(note for note in notes if notes[note])])


SMALL = [
    Case("residual", (32, 2)),
    Case("residual", (128, 10)),
    Case("predictive", (128, 10)),
    Case("residual", (128, 10), soft=True),
    Case("function", (128, 10)),
    Case("metric", (128, 10), backward=False),
    Case("loss + metric", (128, 10)),
    Case("loss + metric", (128, 10), nan_checks=False),
    Case("residual", (64, 1000)),
    Case("loss + metric", (256, 1000)),
]

TAGS = [
    Case("residual", (64,), tags=True),
    Case("residual", (128, 10), tags=True),
    Case("residual", (128, 10), weighted=True, tags=True),
    Case("function", (128, 10), tags=True),
    Case("loss + metric", (128, 10), tags=True),
    Case("residual", (256, 80), tags=True),
    Case("residual", (1024, 1000), tags=True),
    Case("residual", (10_000_000,), tags=True),
    Case("residual", (1_000_003, 14), weighted=True, tags=True),
    Case("residual", (4096, 1000), BF16, tags=True),
    Case("residual", (8, 21, 256, 256), soft=True, weighted=True, tags=True),
    Case("per-sample", (4096, 1000), tags=True),
    Case("function", (1_000_003, 14), tags=True),
    Case("function", (8, 21, 256, 256), soft=True, tags=True),
    Case("metric", (100_000, 80), backward=False, tags=True),
]

VALUES = [Case("regression", (128,)), Case("regression", (4_000_000,))]

CPU = [
    *SMALL,
    Case("function", (4_000_000, 2)),
    Case("function", (1_000_000, 10)),
    Case("function", (1_000_000, 10), BF16),
    Case("function", (70_001, 37)),
    Case("function", (10_007, 101), BF16),
    Case("function", (1024, 1000)),
    Case("function", (4096, 1000)),
    Case("function", (4096, 1000), soft=True),
    Case("function", (2048, 32_000)),
    Case("function", (256, 128_256), BF16),
    Case("function", (8, 21, 256, 256)),
    Case("function", (3, 150, 97, 129), BF16),
    Case("function", (4, 50_257, 127), tokens=True),
    Case("per-sample", (32, 128_256)),
    Case("residual", (4096, 1000), weighted=True, smoothing=0.1),
    Case("residual", (300_007, 7), soft=True, weighted=True),
    Case("predictive", (8, 21, 256, 256), weighted=True),
    Case("loss + metric", (4096, 1000), BF16),
    Case("function", (1_000_000, 10), backward=False),
    Case("function", (2048, 32_000), backward=False),
    Case("metric", (8, 21, 256, 256), backward=False),
    Case("linear", (2048, 32_000), hidden=256),
    *TAGS,
    *VALUES,
]

CUDA = [
    *SMALL,
    Case("residual", (8192, 128_256), BF16),
    Case("function", (8192, 128_256), BF16),
    Case("per-sample", (8192, 128_256), BF16),
    Case("function", (8192, 128_256), BF16, backward=False),
    Case("residual", (8192, 32_000), weighted=True, smoothing=0.1),
    Case("function", (8, 50_257, 1023), BF16, tokens=True),
    Case("function", (65_536, 1000), BF16),
    Case("function", (65_536, 1000), soft=True),
    Case("function", (1_000_003, 101)),
    Case("residual", (16_000_000, 2)),
    Case("function", (16_000_000, 2)),
    Case("residual", (4_000_000, 10)),
    Case("function", (4_000_000, 10)),
    Case("residual", (40_000_000, 10), BF16),
    Case("loss + metric", (4_000_000, 10)),
    Case("residual", (16, 21, 512, 512)),
    Case("function", (16, 21, 512, 512)),
    Case("predictive", (8, 19, 1024, 1024), BF16, weighted=True),
    Case("function", (7, 150, 257, 321), BF16),
    Case("metric", (16, 21, 512, 512), backward=False),
    Case("linear", (8192, 128_256), BF16, hidden=4096),
    Case("linear", (8192, 128_256), BF16, hidden=2048),
    *TAGS,
    *VALUES,
]
