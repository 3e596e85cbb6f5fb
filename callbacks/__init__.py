"""Framework adapters."""

from rational_info.callbacks.doubts import LabelInformationWarning
from rational_info.callbacks.label_information import LabelInformationCallback

__all__ = ["LabelInformationCallback", "LabelInformationWarning"]
