"""All that is known before any answer."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Protocol

import numpy as np
import pandas as pd

from rational_info.detection.belief import Belief
from rational_info.detection.layout import Layout

Task = Literal["multiclass", "multilabel", "regression"]


class Coding(Protocol):
    """Between labels as users give them and as an assessment holds them, such as `Classes`."""

    @property
    def values(self) -> np.ndarray: ...
    @property
    def names(self) -> list[str]: ...
    @property
    def missing(self) -> float: ...
    def is_given(self, columns: np.ndarray) -> np.ndarray: ...
    def columns(self, labels: np.ndarray) -> np.ndarray: ...
    def labels(self, columns: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Assessment:
    """Shared by an audit and its reviews. `ids` has an entry for each sample, the other arrays one for each label.

    `labels` and `alternative` are coded by `classes`. In a multi-label task, `tags` names a sample's places.
    """

    ids: np.ndarray
    layout: Layout
    classes: Coding
    labels: np.ndarray
    predictive: np.ndarray
    alternative: np.ndarray
    p_alternative_if_wrong: np.ndarray
    belief: Belief
    findings: list[str]
    task: Task = "multiclass"
    tags: list[str] | None = None
    stands_for: np.ndarray | None = None  # where a record kept only some labels, how many each stands for

    @cached_property
    def labelled(self) -> np.ndarray:
        return self.classes.is_given(self.labels)

    @cached_property
    def index(self) -> pd.Index:
        return pd.Index(self.ids)
