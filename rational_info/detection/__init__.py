"""Which labels are wrong: auditing -> a folder for each kind of label -> assessment -> belief -> `Audit`."""

from rational_info.detection.annotators import Consensus, consensus
from rational_info.detection.auditing import audit
from rational_info.detection.result import Audit

__all__ = ["Audit", "Consensus", "audit", "consensus"]
