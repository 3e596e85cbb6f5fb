"""From a record to an audit."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rational_info.detection.assessment import assess
from rational_info.detection.evidence import recorded_evidence
from rational_info.detection.experience import Source
from rational_info.detection.inputs import Classes
from rational_info.detection.layout import Layout
from rational_info.detection.result import Audit

if TYPE_CHECKING:
    from rational_info.recording.record import Record


def audit_record(record: "Record", classes: Any = None, prior: Any = "empirical") -> Audit:
    """What `Record.audit` does."""
    named = Classes.of(record.labels, record.num_classes, classes, ignore_index=-100)
    named = replace(named, values=np.arange(len(named)))  # a record's labels are columns, whatever the names
    # In a single epoch, each prediction is made before the model has seen that sample.
    source: Source = "recorded" if len(record.epochs) > 1 else "held-out"
    return Audit(assess(recorded_evidence(record), record.ids, Layout((len(record),)), named, prior, source))
