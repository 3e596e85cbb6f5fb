"""What a command is told about a file."""

from dataclasses import dataclass
from pathlib import Path

from rational_info.detection.assessment import Task
from rational_info.errors import InputError
from rational_info.reading.labels import NO_LABEL


@dataclass(frozen=True)
class Options:
    """What a file does not say for itself. Each is the command's option of the same name."""

    task: Task = "multiclass"
    logits: bool = False
    label: str | None = None
    id: str | None = None
    text: str | None = None
    image: str | None = None
    score: str | None = None
    classes: tuple[str, ...] = ()
    ignore_index: int = NO_LABEL
    samples: Path | None = None

    def __post_init__(self) -> None:
        if self.task == "regression" and (self.logits or self.classes or self.ignore_index != NO_LABEL):
            raise InputError("A regression takes none of --logits, --classes and --ignore-index. Leave them out.")
        if self.task == "multilabel" and self.score:
            raise InputError("--score names one column. For tags, name theirs with --classes, such as 'prob_*'.")
