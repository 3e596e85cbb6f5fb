"""The partition over a dataset, as a torchmetrics metric."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.nn.utils.rnn import pad_sequence
from torchmetrics import Metric
from torchmetrics.utilities.distributed import gather_all_tensors

from rational_info.kernels.request import LabelInformation
from rational_info.labels import figures
from rational_info.labels.checks import check_parts
from rational_info.labels.figures import Figures
from rational_info.labels.information import TaskName, task_for
from rational_info.labels.prior import DistributionPrior, Prior, Probabilities
from rational_info.labels.task import CountedTask
from rational_info.theory.inputs import tensors_of
from rational_info.theory.units import Unit


class LabelInformationMetric(Metric):
    """The mean partition of all labels seen, exact across uneven batches and ranks.

    `compute()` returns:

    - `predictive`, `residual` and `total`: means over the labels that are not ignored;
    - `negative_fraction`: the share of labels with negative predictive information;
    - `baseline`: the predictive information of a model that knows only the label frequencies, except in regression;
    - `predictive_fraction`: `predictive / total`.

    Args:
        prior: None for uniform, probabilities (K,), or "empirical" for the frequencies of all labels seen.
            Those are known only at the end, so "empirical" keeps every label until `reset()`.
            Regression takes a `torch.distributions` object, here or with each batch.
        task: As in `label_information`. In "multilabel", each tag of each sample counts as one label.
        ignore_index: The index that stands for no label.
        unit: "bit" or "nat".
        reduction: "none" gives the three parts per label, in the order seen, rank after rank. Ignored labels
            are left out, and `position` holds each label's place among all that were given.
        **kwargs: Options of `torchmetrics.Metric`.

    Example:
        >>> metric = LabelInformationMetric()
        >>> metric.update(torch.tensor([[0.5, 0.25, 0.125, 0.125]] * 4).log(), torch.tensor([0, 0, 0, 3]))
        >>> {name: round(float(value), 2) for name, value in metric.compute().items()}
        {'predictive': 0.5, 'residual': 1.5, 'total': 2.0, 'negative_fraction': 0.25, 'baseline': 1.19,
         'predictive_fraction': 0.25}
    """

    is_differentiable = False
    full_state_update = False

    sums: Tensor
    rows: list[Tensor]
    details: list[Tensor]
    _forward_cache: Any

    def __init__(
        self,
        prior: Probabilities | float | Distribution | Literal["empirical"] | None = None,
        *,
        task: TaskName = "multiclass",
        ignore_index: int = -100,
        unit: Unit = "bit",
        reduction: Literal["mean", "none"] = "mean",
        **kwargs: Any,
    ) -> None:
        # Replaying a CUDA graph changes the state without clearing the cache.
        super().__init__(**{"compute_with_cache": False, **kwargs})
        if reduction not in ("mean", "none"):
            raise ValueError(f"reduction must be 'mean' or 'none', not {reduction!r}.")
        self.ignore_index, self.unit, self.reduction = ignore_index, unit, reduction
        self._task = task_for(task, prior, ignore_index, unit)
        self._empirical = isinstance(prior, str) and prior == "empirical"
        if self._empirical and not isinstance(self._task, CountedTask):
            raise ValueError('Regression has no "empirical" prior; give a distribution, such as Normal(mean, std).')
        self._prior = None if self._empirical else self._task.prior(prior, fixed=True)
        if isinstance(self._prior, Prior) and self._prior.values.ndim > 1:
            raise ValueError("A prior for each sample belongs to its batch: use update(logits, target, prior).")
        self._is_captured = False
        # A MetricCollection merges metrics whose states agree after one batch, so the state tells the options apart.
        options = repr((type(self._task).__name__, _described(self._prior), ignore_index, unit)).encode()
        self.add_state("options", torch.tensor(list(zlib.crc32(options).to_bytes(4))), dist_reduce_fx="max")
        # A lone zero adds to the sums of any number of classes, which only the first batch tells.
        self.add_state("sums", torch.zeros(1), dist_reduce_fx="sum")
        if reduction == "none" or self._empirical:
            self.add_state("rows", [], dist_reduce_fx="cat")
        if self._empirical:
            self.add_state("details", [], dist_reduce_fx="cat")

    def update(
        self,
        logits: Tensor | Distribution,
        target: Tensor,
        prior: Probabilities | float | Distribution | None = None,
        parts: LabelInformation | None = None,
    ) -> None:
        """Add a batch.

        Args:
            logits: The prediction, as in `label_information`.
            target: The labels, likewise.
            prior: This batch's own prior, such as a baseline model's predictions.
            parts: The batch's `label_information`, where it is known already. It must have this metric's
                options, with a uniform prior in place of "empirical".
        """
        if torch.is_grad_enabled():  # as torchmetrics' forward leaves it
            with torch.no_grad():
                return self._add(logits, target, prior, parts)
        return self._add(logits, target, prior, parts)

    def forward(self, *args: Any, **kwargs: Any) -> Figures:
        """`update` with a batch, and return that batch's own figures."""
        if self.dist_sync_on_step or self._is_synced:
            return super().forward(*args, **kwargs)
        # torchmetrics' own forward clones every label kept so far, and loses the state if the batch is refused.
        earlier: dict[str, Any] = {"sums": self.sums} | self._lists()
        self._set_state({"sums": torch.zeros_like(self.sums)} | {name: [] for name in self._lists()})
        try:
            self.update(*args, **kwargs)
            self._forward_cache = self._figures(self.sums, **self._lists())
        finally:  # into new objects, since the metrics of a collection may share the old ones
            earlier["sums"] = earlier["sums"].to(self.sums.device)
            self._set_state({name: state + getattr(self, name) for name, state in earlier.items()})
        return self._forward_cache

    def compute(self) -> Figures:
        """The figures that the class describes. With no label seen, each mean is NaN."""
        return self._figures(self.sums, **self._lists())

    def plot(self, val: Figures | Sequence[Figures] | None = None, ax: Any = None) -> Any:
        """Draw a result of `compute()`, or several in sequence, and return the figure and its axes.

        Means are drawn as the partition; one result with `reduction="none"` as a histogram.
        """
        results = [self.compute()] if val is None else [val] if isinstance(val, dict) else val
        return figures.draw(results, self.unit, ax)

    def reset(self) -> None:
        """Forget every batch."""
        sums = self.sums
        self._set_state({name: [] for name in self._lists()})  # torchmetrics empties them in place, under any wrapper
        super().reset()
        if self._is_captured:  # a CUDA graph goes on adding to this memory
            self.sums = sums.zero_()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("_computed", "_update_count"):  # set by every update; `nn.Module`'s checks show on a small batch
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def _add(self, prediction: Any, target: Tensor, prior: Any, parts: LabelInformation | None) -> None:
        task = self._task
        prediction, target = task.checked(prediction, target)
        if prior is not None and (self._empirical or self._prior is not None):
            raise ValueError("The metric has a prior of its own; make it with prior=None to give one per batch.")
        belief = self._prior if prior is None else task.prior(prior)
        if parts is None:
            parts = task.partition(prediction, target, belief)
        else:
            check_parts(parts, task.label_shape(prediction, target), target.device)
        sums = self._sums_for(task.outcomes(prediction), target.device)
        if target.is_cuda and not torch.compiler.is_compiling() and torch.cuda.is_current_stream_capturing():
            self._is_captured = True
        task.tally(sums, parts, prediction, target)
        if "rows" in self._defaults:
            self.rows.append(figures.rows_of(parts, task.codes(prediction, target)))
        if prior is not None and isinstance(task, CountedTask):
            sums[-1] += task.excess(belief, parts, prediction, target).sum(dtype=sums.dtype)
        if self._empirical and isinstance(task, CountedTask) and (details := task.details(target)) is not None:
            self.details.append(details.flatten().to(parts.total.dtype, copy=True))

    def _sums_for(self, outcomes: int, device: torch.device) -> Tensor:
        sums, length = self.sums, figures.sums_length(outcomes)
        fits = sums.device == device and sums.numel() == length
        if fits and (torch.compiler.is_compiling() or not sums.is_inference()):
            return sums
        if not fits and sums.numel() > 1:
            raise ValueError(
                f"This batch has {self._counted(length)} on {device} but earlier ones had "
                f"{self._counted(len(sums))} on {sums.device}; call reset(), or use one metric for each."
            )
        with torch.inference_mode(False):  # validation may create what training updates
            self.to(device).sums = sums.clone() if fits else torch.zeros(length, dtype=_widest(device), device=device)
        return self.sums

    def _counted(self, length: int) -> str:
        task, outcomes = self._task, length - figures.sums_length(0)
        return f"{outcomes // task.outcomes_each} {task.noun}" if isinstance(task, CountedTask) else "values"

    def _set_state(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, value)

    def _lists(self) -> dict[str, list[Tensor]]:
        return {name: getattr(self, name) for name in ("rows", "details") if name in self._defaults}

    def _figures(self, sums: Tensor, rows: Sequence[Tensor] = (), details: Sequence[Tensor] = ()) -> Figures:
        task, prior = self._task, self._prior
        if len(sums) == 1:  # no batch has told the number of outcomes, which then makes no difference
            sums, prior = sums.new_zeros(figures.sums_length(2)), None
        if "rows" in self._defaults:
            parts, codes, position = figures.kept_labels(self._joined(rows))
        if self._empirical and isinstance(task, CountedTask):
            result, parts = figures.against_frequencies(task, sums, parts.residual, codes, self._joined(details))
        else:
            result = figures.mean_figures(task, sums, prior)
        if self.reduction == "none":
            result |= LabelInformation._make(map(Tensor.float, parts))._asdict() | {"position": position}
        return result

    def _joined(self, pieces: Sequence[Tensor]) -> Tensor:
        return torch.cat([self.sums.new_empty(0, dtype=_widest(self.device)), *(p.to(self.device) for p in pieces)])

    def _sync_dist(self, dist_sync_fn: Callable = gather_all_tensors, process_group: Any = None) -> None:
        """Unlike torchmetrics' own, this serves a rank that saw no batch and so knows neither classes nor dtype."""
        if self._cache is not None:
            self._cache["sums"] = self.sums  # the same memory again afterwards, for CUDA graphs
        for name, state in ({"sums": self.sums} | self._lists()).items():
            flat = self._joined(state if isinstance(state, list) else [state])
            gathered = dist_sync_fn(flat, group=process_group or self.process_group)
            setattr(self, name, gathered if isinstance(state, list) else pad_sequence(gathered).sum(1))

    def _apply(self, fn: Callable, exclude_state: Sequence[str] = "") -> Self:
        """Follow the owning module to a device, but never to a narrower dtype."""
        device = fn(torch.zeros(1, device=self.device)).device
        super()._apply(lambda state: state.to(device, _widest(device)), exclude_state)
        return self


def _described(prior: Prior | DistributionPrior | None) -> Any:
    if isinstance(prior, DistributionPrior):
        return type(prior.distribution).__name__, [tensor.tolist() for tensor in tensors_of(prior.distribution)]
    return prior and prior.values.tolist()


def _widest(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "mps" else torch.float64
