from typing import Any, NamedTuple


class Sample(NamedTuple):
    shape: Any
    places: Any
    labels: Any
    alternative: Any
    labelled: Any
    predictive: Any
    p_wrong: Any
    flagged: Any
    relabel: Any
    reviewed: Any


def sample_of(audit, id):
    if hasattr(audit, "sample"):
        return audit.sample(id)
    a = audit
    s = a.rows([id])
    l = a._flat.found.layout
    r = l.rows_of(s)
    f = a._flat.found
    return Sample(
        None if l.places is not None else l.shape_of(s[0]),
        None if l.places is None else l.places[r],
        f.labels[r],
        a._flat.alternative[r],
        f.labelled[r],
        f.predictive[r],
        a._flat.p_wrong[r],
        a._flat.flagged[r],
        a._flat.relabel[r],
        a._flat.reviewed[r],
    )
