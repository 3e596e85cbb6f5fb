"""The audit's mathematics, against finite differences and numerical integration."""

import numpy as np
import pytest
from audit_cases import simulate
from scipy.special import expit, softmax
from scipy.stats import norm

from rational_info.detection.belief import Hypotheses
from rational_info.detection.classes.evidence import gather_evidence
from rational_info.detection.classes.noise import Likelihood, Parameters, fit_noise_model
from rational_info.detection.classes.predictions import Predictions
from rational_info.detection.classes.tempering import Temperature


@pytest.mark.parametrize("classes", [2, 4, 40])
def test_the_noise_models_gradient(classes):
    case, rng = simulate(rows=500, classes=classes, noise="pair", separation=2.5), np.random.default_rng(0)
    evidence = gather_evidence(case.labels, Predictions.of_samples(case.probs, logits=False))
    rows = Temperature.fit(evidence).apply(evidence)
    model = fit_noise_model(rows)
    likelihood = Likelihood(rows, model.profiles, model.habits, counted=True)
    point = rng.normal(-0.5, 0.3, 6 + 3 * classes)
    gradient = likelihood.loss(Parameters.of(point), 0.1)[1]
    for step in 0.01 * np.eye(len(point))[[*range(7), 6 + classes, -1]]:
        above, below = (likelihood.loss(Parameters.of(point + sign * step), 0.1)[0] for sign in (1, -1))
        assert gradient @ step == pytest.approx((above - below) / 2, rel=0.01, abs=1e-4)


def test_answers_update_the_hypotheses_as_integration_does():
    rng, grid = np.random.default_rng(0), np.linspace(-8, 8, 4001)
    clues = rng.normal(size=(1, 80))
    wrong = rng.random(80) < expit(clues[0])
    prior = Hypotheses(np.log([0.7, 0.3]), np.array([[-1.0], [3.0]]), np.array([[[1.0]], [[4.0]]]))
    likelihood = expit(grid[:, None] * clues * (2 * wrong - 1)).prod(1)
    joint = np.array([0.7 * norm.pdf(grid, -1, 1), 0.3 * norm.pdf(grid, 3, 2)]) * likelihood
    posterior = prior.given(clues, wrong)
    np.testing.assert_allclose(softmax(posterior.log_weights), joint.sum(1) / joint.sum(), atol=0.01)
    np.testing.assert_allclose(posterior.means[:, 0], grid[joint.argmax(1)], atol=0.01)
