"""Statistics of a data set that hint at who errs on its ambiguous samples, the model or the labeller.

A model's own mistakes crowd at its class boundaries, and are many only if many samples lie there. Disputes that reach
deep into well-parted classes are the labeller's.
"""

import numpy as np

from rational_info.detection.classes.noise import Likelihood
from rational_info.detection.classes.tempering import lead

SIGNS = (
    "samples",
    "classes",
    "disputed",
    "disputed though clear",
    "fitted label errors",
    "fitted model errors",
    "errors by resemblance",
    "near a boundary",
    "typical doubt",
    "mean lead",
    "spread of the lead",
    "mean lead of the true class",
    "lead where disputed",
    "margin where disputed",
    "spread of that margin",
)


def read_signs(fit: Likelihood, p_wrong: np.ndarray) -> np.ndarray:
    """The `SIGNS`, each as a logarithm or log odds. A label is disputed if another class is likelier to be true."""
    rows, count = fit.rows, len(p_wrong)
    scores = fit.sloped + fit.profiled
    margin = rows.margin(fit.log_truth - rows.log_sizes)
    disputed, predicted_lead, true_lead = margin > 0, lead(rows.log_probs) + 0.01, lead(scores) + 0.01
    size = np.abs(margin) + 0.01

    def odds(shares: np.ndarray) -> float:
        return (shares.sum() + 1) / (count - shares.sum() + 1)

    def mean(values: np.ndarray, where: np.ndarray) -> float:
        return (values[where].sum() + values.mean()) / (where.sum() + 2)

    return np.log(
        [
            count,
            rows.classes,
            odds(disputed),
            odds(disputed & (true_lead >= np.median(true_lead))),
            odds(p_wrong),
            odds(1 - np.exp((fit.log_truth - rows.log_sizes).max(0))),
            (fit.by_resemblance + 1e-3) / (1 - fit.by_resemblance + 1e-3),
            odds(predicted_lead < np.median(predicted_lead) / 3),
            np.median(1 - rows.probs.max(0)) + 1 / count,
            predicted_lead.mean(),
            predicted_lead.std() / predicted_lead.mean() + 0.05,
            true_lead.mean(),
            mean(true_lead, disputed) / true_lead.mean(),
            mean(size, disputed) / mean(size, ~disputed),
            mean(size**2, disputed) / mean(size, disputed) ** 2,
        ]
    )
