"""Exact and annealed Bayesian inference for a linear model with Gaussian noise.

The prior is standard normal on each coefficient and, where the noise scale is inferred, on its logarithm. Given the
scale the posterior is Gaussian, so only that one dimension needs quadrature.
"""

from collections.abc import Callable

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.distributions import Categorical, Distribution, MixtureSameFamily, Normal

from rational_info import theory
from rational_info.experiments.optimality_data import Rows

Predictor = Callable[[Tensor], Distribution]

_LOG_NOISES = torch.linspace(-6, 6, 2401, dtype=torch.float64)
_LOG10_POWERS = -6, 1
_FOLDS = 10
_NEGLIGIBLE = 1e-12


def posterior(train: Rows, noise: float | None, power: float = 1) -> Predictor:
    """Predictions from likelihood^power × prior (Corollary 17). With `noise=None`, the noise scale is inferred."""
    scales = _LOG_NOISES.exp() if noise is None else torch.tensor([noise], dtype=torch.float64)
    design, labels = _with_intercept(train.inputs), train.labels.double()
    strengths, axes = torch.linalg.eigh(design.T @ design)  # along these axes the coefficients are independent
    sharpness = power / scales[:, None].square()
    precisions = 1 + sharpness * strengths
    means = sharpness * (labels @ design @ axes) / precisions
    log_evidence = (means.square() * precisions - precisions.log()).sum(1) / 2
    log_evidence -= sharpness[:, 0] * (labels @ labels) / 2 + power * len(labels) * scales.log()
    weights = (log_evidence - scales.log().square() / 2).softmax(0)
    kept = weights > _NEGLIGIBLE

    def predict(inputs: Tensor) -> Distribution:
        rotated = _with_intercept(inputs) @ axes
        variances = scales[kept].square() + rotated.square() @ precisions[kept].reciprocal().T
        return MixtureSameFamily(Categorical(weights[kept]), Normal(rotated @ means[kept].T, variances.sqrt()))

    return predict


def best_power(train: Rows, noise: float | None) -> float:
    """The power with the most predictive information, cross-validated within the training rows."""
    folds = torch.arange(len(train.labels)) % _FOLDS
    splits = [(train.select(folds != fold), train.select(folds == fold)) for fold in range(_FOLDS)]

    def surprise(exponent: float) -> float:
        return sum(
            float(theory.realization_information(labels, posterior(rest, noise, 10**exponent)(inputs)).sum())
            for rest, (inputs, labels) in splits
        )

    return float(10 ** minimize_scalar(surprise, bounds=_LOG10_POWERS, options={"xatol": 0.02}).x)


def _with_intercept(inputs: Tensor) -> Tensor:
    return torch.nn.functional.pad(inputs.double(), (0, 1), value=1)
