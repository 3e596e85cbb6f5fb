"""What a model has learned from each label, in bits."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rational_info.detection import Audit, audit
    from rational_info.detection.annotators import Consensus, consensus
    from rational_info.kernels.request import LabelInformation
    from rational_info.labels.information import label_information
    from rational_info.labels.linear import linear_label_information
    from rational_info.labels.losses import (
        BinaryResidualInformationLoss,
        PredictiveInformationLoss,
        ResidualInformationLoss,
    )
    from rational_info.labels.metric import LabelInformationMetric
    from rational_info.recording.record import Record
    from rational_info.recording.recorder import Recorder
    from rational_info.recording.scoring import score
    from rational_info.theory import information
    from rational_info.training.doubting import DoubtingLoss
    from rational_info.training.optimality import maximize_information
    from rational_info.training.reversal import GradientFilter

# Each name needs libraries that take seconds to import, so it waits until it is asked for.
_LAZY = {
    "Audit": "rational_info.detection",
    "BinaryResidualInformationLoss": "rational_info.labels.losses",
    "Consensus": "rational_info.detection.annotators",
    "DoubtingLoss": "rational_info.training.doubting",
    "GradientFilter": "rational_info.training.reversal",
    "LabelInformation": "rational_info.kernels.request",
    "LabelInformationMetric": "rational_info.labels.metric",
    "PredictiveInformationLoss": "rational_info.labels.losses",
    "Record": "rational_info.recording.record",
    "Recorder": "rational_info.recording.recorder",
    "ResidualInformationLoss": "rational_info.labels.losses",
    "audit": "rational_info.detection",
    "consensus": "rational_info.detection.annotators",
    "information": "rational_info.theory",
    "label_information": "rational_info.labels.information",
    "linear_label_information": "rational_info.labels.linear",
    "maximize_information": "rational_info.training.optimality",
    "score": "rational_info.recording.scoring",
}

__all__ = [
    "Audit",
    "BinaryResidualInformationLoss",
    "Consensus",
    "DoubtingLoss",
    "GradientFilter",
    "LabelInformation",
    "LabelInformationMetric",
    "PredictiveInformationLoss",
    "Record",
    "Recorder",
    "ResidualInformationLoss",
    "audit",
    "consensus",
    "information",
    "label_information",
    "linear_label_information",
    "maximize_information",
    "score",
]


def __getattr__(name: str) -> Any:
    if name in ("callbacks", "theory"):
        return import_module(f"{__name__}.{name}")
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(_LAZY[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
