"""What a vote adds to the prior, in the view of the consensus of the others."""

from collections.abc import Iterable

import numpy as np

from rational_info.detection.annotators.crowd import Posterior
from rational_info.detection.classes.tempering import Tempered


class Witnesses:
    """Measures I_r[q1‖q0] for each vote: q0 is the class frequencies, and r the belief without that vote.

    q1 is what the vote alone leads one to expect of r. That is the belief about the true class, drawn back to q0 as
    far as the others are themselves unsure. Otherwise a sure annotator would be fined for the doubts of the rest.
    """

    def __init__(self, posteriors: Iterable[Posterior], annotators: int, classes: int) -> None:
        mass, doubt, votes, tricky = np.full(classes, 1 / classes), np.zeros(annotators), np.zeros(annotators), []
        for posterior in posteriors:
            block, others = posterior.block, posterior.without_each_vote()
            mass += block.predicted.class_sums(posterior.belief)
            impurity = 1 - np.einsum("mv,mv,m->v", others, others, posterior.one_class[:, 0])
            doubt += np.bincount(block.annotator, impurity, annotators)
            votes += np.bincount(block.annotator, minlength=annotators)
            tricky.append(posterior.tricky.sum(0))
        self.prior = mass / mass.sum()
        self._tricky = float(np.concatenate(tricky).mean())
        mean_doubt = np.where(votes > 0, doubt / votes.clip(min=1), doubt.sum() / votes.sum())
        self._trust = (1 - mean_doubt / (1 - self.prior @ self.prior)).clip(0, 1).astype(np.float32)

    def bits(self, posterior: Posterior) -> np.ndarray:
        """(v,) for the votes of one block."""
        block = posterior.block
        if_tricky = posterior.is_label * posterior.by_truth + (
            posterior.by_guess + posterior.by_decoy * posterior.even[0]
        )
        likelihood = posterior.likelihood + self._tricky * (if_tricky - posterior.likelihood)
        marginal = (likelihood * block.per_vote(self._prior_of(block.predicted))).sum(0)
        trust = self._trust[block.annotator]
        gain = np.log2(likelihood * (trust / marginal) + (1 - trust))
        return np.einsum("mv,mv->v", posterior.without_each_vote(), gain)

    def _prior_of(self, predicted: Tempered) -> np.ndarray:
        prior = predicted.spread(self.prior)
        if predicted.is_cut:
            prior[-1] = (1 - prior.sum(0)).clip(min=0)
        return prior
