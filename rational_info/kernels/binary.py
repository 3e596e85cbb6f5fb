"""The autograd front for yes-or-no labels."""

from rational_info.kernels.binary_plain import evaluate, tally

__all__ = ["evaluate", "tally"]
