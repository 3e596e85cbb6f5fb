"""Duersch and Catanach's theory of information, I_r[q1‖q0] = E_r log(q1 / q0), and what follows from it."""

from rational_info.theory.beliefs import LogDensity, Observed, Samples
from rational_info.theory.distances import information_density, information_variance, pseudometric
from rational_info.theory.dual import ConvergenceError, InfeasibleError
from rational_info.theory.estimates import Estimate, estimate_information, estimate_pseudometric, estimate_variance
from rational_info.theory.fisher import fisher_matrix, fisher_score
from rational_info.theory.inference import (
    HyperPosterior,
    InferenceBounds,
    hyperprior_inference,
    inference_bounds,
    misinformation_bound,
    model_information,
    predictive_belief,
    predictive_generative_information,
)
from rational_info.theory.measures import (
    conditional_information,
    cross_entropy,
    entropy,
    kl_divergence,
    lindley_information,
    mutual_information,
    realization_information,
)
from rational_info.theory.rules import NoExactRule, register_cross_entropy, register_information
from rational_info.theory.solvers import Solution, annealed_inference, constrained_information, minimal_information
from rational_info.theory.theorem import information

__all__ = [
    "ConvergenceError",
    "Estimate",
    "HyperPosterior",
    "InfeasibleError",
    "InferenceBounds",
    "LogDensity",
    "NoExactRule",
    "Observed",
    "Samples",
    "Solution",
    "annealed_inference",
    "conditional_information",
    "constrained_information",
    "cross_entropy",
    "entropy",
    "estimate_information",
    "estimate_pseudometric",
    "estimate_variance",
    "fisher_matrix",
    "fisher_score",
    "hyperprior_inference",
    "inference_bounds",
    "information",
    "information_density",
    "information_variance",
    "kl_divergence",
    "lindley_information",
    "minimal_information",
    "misinformation_bound",
    "model_information",
    "mutual_information",
    "predictive_belief",
    "predictive_generative_information",
    "pseudometric",
    "realization_information",
    "register_cross_entropy",
    "register_information",
]
