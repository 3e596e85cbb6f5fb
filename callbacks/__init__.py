"""Framework adapters."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rational_info.callbacks.doubts import LabelInformationWarning
    from rational_info.callbacks.hugging_face.callback import TrainerInformationCallback
    from rational_info.callbacks.label_information import LabelInformationCallback

# Each callback imports its own framework, and only when it is asked for.
_LAZY = {
    "LabelInformationCallback": "label_information",
    "LabelInformationWarning": "doubts",
    "TrainerInformationCallback": "hugging_face.callback",
}

__all__ = ["LabelInformationCallback", "LabelInformationWarning", "TrainerInformationCallback"]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
