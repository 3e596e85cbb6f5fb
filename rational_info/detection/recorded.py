"""From a record to an audit."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rational_info.detection.assessment import Assessment
from rational_info.detection.belief import Belief
from rational_info.detection.classes.assessing import assess, checked_prior, predictive_bits
from rational_info.detection.classes.evidence import Evidence
from rational_info.detection.classes.screening import Screen
from rational_info.detection.classes.vocabulary import is_open_ended, judge_strays
from rational_info.detection.experience import Experience, Source
from rational_info.detection.inputs import Classes
from rational_info.detection.layout import Layout
from rational_info.detection.places.assessing import assess_evidence
from rational_info.detection.places.kept import examine_kept, stands_for
from rational_info.detection.refitting import refit_if_underfitted
from rational_info.detection.result import Audit
from rational_info.detection.tags.assessing import assess_tags

if TYPE_CHECKING:
    from rational_info.recording.places import Places
    from rational_info.recording.predicted import Predicted
    from rational_info.recording.record import Record

# Where this share of the tokens is kept, they are audited as whole sentences are, by their neighbours.
_NEARLY_WHOLE = 0.8


def audit_record(record: "Record", classes: Any = None, prior: Any = "empirical") -> Audit:
    """What `Record.audit` does."""
    # In a single epoch, each prediction is made before the model has seen that sample. A mean over several does
    # better with the other prior, even on samples that were held out.
    source: Source = "recorded" if len(record.epochs) > 1 else "held-out"
    if record.task == "multilabel" and record.places is None:
        probs = record.probabilities if record.has_tags else record.probabilities[:, 1]
        return Audit(assess_tags(record.labels, probs, False, record.ids, classes, prior, -100, source))
    named = Classes.of(record.labels, record.num_classes, classes, ignore_index=-100)
    named = replace(named, values=np.arange(len(named)))  # a record's labels are columns, whatever the names
    if record.places is not None:
        return Audit(_assess_places(record, record.places, named, prior))
    evidence, layout = recorded_evidence(record, record.num_classes), Layout((len(record),))
    if source == "recorded" and (refitted := refit_if_underfitted(evidence)):
        evidence, source = refitted, "underfitted"
    return Audit(assess(evidence, record.ids, layout, named, prior, source))


def _assess_places(record: "Record", places: "Places", classes: Classes, prior: Any) -> Assessment:
    assert record.label_count is not None
    evidence, weights = recorded_evidence(places, record.num_classes), stands_for(places, record.label_count)
    if len(record.epochs) > 1 and record.task == "multiclass" and not evidence.is_cut:
        evidence = refit_if_underfitted(evidence, places.fair) or evidence
    layout = Layout.ragged(places.counts, places.position, places.shapes)
    if places.position.shape[1] == 1 and len(places) >= _NEARLY_WHOLE * weights.sum():
        found = assess_evidence(evidence, record.ids, layout, classes, prior)
    else:
        prior = checked_prior(prior, np.bincount(places.labels, weights, len(classes)), len(record))
        bits = predictive_bits(evidence.log_label.copy(), places.labels, layout, prior)
        judged = _judge_kept(places, evidence, weights, classes.names)
        found = Assessment(record.ids, layout, classes, places.labels, bits, *judged)
    if places.fair.all():
        return found
    # Only the fair places give an unbiased count: over several epochs, the others are no longer exactly the worst.
    each = record.label_count / np.bincount(places.sample, places.fair, len(record)).clip(min=1)
    return replace(found, stands_for=places.fair * each[places.sample])


def _judge_kept(
    places: "Places", evidence: Evidence, weights: np.ndarray, names: list[str]
) -> tuple[np.ndarray, np.ndarray, Belief, list[str]]:
    if places.position.shape[1] == 1 and is_open_ended(screen := Screen.of_evidence(evidence), True, places.fair):
        return judge_strays(screen, places.fair)
    judged, company, signs, findings = examine_kept(places, evidence, weights, names)
    hypotheses = Experience.load("kept-places").hypotheses(signs)
    belief = Belief(judged.clues, np.flatnonzero(judged.tied), hypotheses, company=company)
    return judged.alternative, judged.share, belief, findings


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
