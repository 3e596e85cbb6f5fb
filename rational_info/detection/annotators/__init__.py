"""Several annotators: a consensus of their votes, and what each of them adds to it."""

from rational_info.detection.annotators.front import consensus
from rational_info.detection.annotators.result import Consensus

__all__ = ["Consensus", "consensus"]
