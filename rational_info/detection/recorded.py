"""From a record to an audit."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rational_info.detection.assessment import assess
from rational_info.detection.evidence import Evidence
from rational_info.detection.experience import Source
from rational_info.detection.inputs import Classes
from rational_info.detection.layout import Layout
from rational_info.detection.result import Audit
from rational_info.detection.tags import assess_tags

if TYPE_CHECKING:
    from rational_info.recording.places import Places
    from rational_info.recording.predicted import Predicted
    from rational_info.recording.record import Record


def audit_record(record: "Record", classes: Any = None, prior: Any = "empirical") -> Audit:
    """What `Record.audit` does."""
    # In a single epoch, each prediction is made before the model has seen that sample. A mean over several does
    # better with the other prior, even on samples that were held out.
    source: Source = "recorded" if len(record.epochs) > 1 else "held-out"
    if record.has_tags:
        return Audit(assess_tags(record.labels, record.probabilities, False, record.ids, classes, prior, -100, source))
    named = Classes.of(record.labels, record.num_classes, classes, ignore_index=-100)
    named = replace(named, values=np.arange(len(named)))  # a record's labels are columns, whatever the names
    if (places := record.places) is None:
        evidence, layout = recorded_evidence(record, record.num_classes), Layout((len(record),))
        return Audit(assess(evidence, record.ids, layout, named, prior, source))
    evidence = recorded_evidence(places, record.num_classes)
    layout = Layout.ragged(places.counts, places.position, places.shapes)
    found = assess(evidence, record.ids, layout, named, prior, source, places.fair)
    return Audit(found if places.fair.all() else replace(found, stands_for=_stands_for(places, record.label_count)))


def _stands_for(places: "Places", label_counts: Any) -> np.ndarray:
    """A sample's worst places stand for themselves, and its milder fair ones share the labels that were left out."""
    residual, starts = places.total - places.predictive, places.counts.cumsum() - places.counts
    cutoffs = np.minimum.reduceat(np.where(places.fair, np.inf, residual), starts)
    is_mild = residual < cutoffs[places.sample]
    is_mild |= places.fair & ~np.logical_or.reduceat(is_mild, starts)[places.sample]
    return 1 + is_mild * ((label_counts - places.counts) / np.add.reduceat(is_mild, starts))[places.sample]


def recorded_evidence(recorded: "Predicted", classes: int) -> Evidence:
    """Averaged predictions, which a record has cut down already."""
    probs, rest = recorded.probabilities.T, recorded.remaining_mass
    if recorded.top_classes is None:
        candidates, mass = np.arange(classes)[:, None], probs.sum(1, dtype=np.float64)
    else:
        candidates = recorded.top_classes.T
        mass = np.bincount(candidates.ravel(), probs.ravel(), classes) + rest.sum() / classes
    log_label = (recorded.predictive - recorded.total) * np.float32(np.log(2))
    return Evidence(recorded.labels, candidates, probs, rest, log_label, mass / len(recorded))
