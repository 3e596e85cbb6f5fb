"""What the function and the metric need to know of a kind of label."""

from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor

from rational_info.kernels.request import LabelInformation

IGNORED = -1  # the code of a place that has no label


class Task(ABC):
    """A kind of label, measured in `scale` units per nat. Every method but `checked` takes a checked batch."""

    def __init__(self, ignore_index: int, scale: float = 1.0) -> None:
        self.ignore_index, self.scale = ignore_index, scale

    @abstractmethod
    def checked(self, prediction: Any, target: Tensor) -> tuple[Any, Tensor]:
        """The batch in its standard form, or an error that says what is wrong with it."""

    @abstractmethod
    def prior(self, given: Any, fixed: bool = False) -> Any:
        """The user's prior, checked. A fixed one belongs to a module, and has no gradient."""

    @abstractmethod
    def partition(self, prediction: Any, target: Tensor, prior: Any) -> LabelInformation:
        """Each label's three parts."""

    @abstractmethod
    def label_shape(self, prediction: Any, target: Tensor) -> tuple[int, ...]:
        """The shape of each part."""

    @abstractmethod
    def outcomes(self, prediction: Any) -> int:
        """How many counts a tally holds after its first `TALLIES` sums."""

    @abstractmethod
    def tally(self, sums: Tensor, parts: LabelInformation, prediction: Any, target: Tensor) -> None:
        """Add the batch to `sums`."""

    @abstractmethod
    def codes(self, prediction: Any, target: Tensor) -> Tensor:
        """An integer for each label, which is `IGNORED` where there is none."""


class CountedTask(Task):
    """A kind of label whose outcomes can be counted, so that their frequencies can serve as a belief."""

    noun: str  # what lies on axis 1
    outcomes_each: int

    @abstractmethod
    def frequencies(self, counts: Tensor) -> Tensor:
        """The probability of each outcome, by its count."""

    @abstractmethod
    def probabilities(self, prior: Any, like: Tensor) -> Tensor | float:
        """The probability of each outcome under a fixed prior, or under the uniform one for None."""

    @abstractmethod
    def excess(self, prior: Any, parts: LabelInformation, logits: Tensor, target: Tensor) -> Tensor:
        """Each label's cross entropy under `prior`, less that under the uniform one, in nats."""

    @abstractmethod
    def details(self, target: Tensor) -> Tensor | None:
        """What `cross_entropies` needs of the labels besides their codes."""

    @abstractmethod
    def cross_entropies(self, counts: Tensor, codes: Tensor, details: Tensor) -> tuple[Tensor, Tensor]:
        """The cross entropy under the frequencies, and the entropy, of each label that is not ignored."""
