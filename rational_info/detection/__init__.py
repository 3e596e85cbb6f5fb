"""Which labels are wrong: inputs -> evidence -> noise model -> belief -> `Audit`."""

from rational_info.detection.annotators import Consensus, consensus
from rational_info.detection.auditing import audit
from rational_info.detection.result import Audit

__all__ = ["Audit", "Consensus", "audit", "consensus"]
