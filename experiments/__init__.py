"""The experiments of Duersch and Catanach, "Generalizing Information to the Evolution of Rational Belief" (2020)."""


class ExperimentError(Exception):
    """A fault that the user can mend. The message names its cause and its remedy."""
