"""The partition over a dataset, as a torchmetrics metric."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchmetrics import Metric
from torchmetrics.utilities.distributed import gather_all_tensors

from rational_info.kernels import plain, primitive
from rational_info.kernels.request import TALLIES, LabelInformation
from rational_info.labels.checks import checked_batch
from rational_info.labels.information import label_information
from rational_info.labels.prior import Prior, Probabilities
from rational_info.theory import Unit, units_per_nat

_FIGURES = "predictive", "residual", "total", "negative_fraction", "baseline", "predictive_fraction"

# What `rows` holds in place of a class index.
_IGNORED, _SOFT = -1, -2


class LabelInformationMetric(Metric):
    """The mean partition of all labels seen, exact across uneven batches and ranks.

    `compute()` returns:

    - `predictive`, `residual` and `total`: means over the labels that are not ignored;
    - `negative_fraction`: the share of labels with negative predictive information;
    - `baseline`: the predictive information of a model that knows only the label frequencies;
    - `predictive_fraction`: `predictive / total`.

    Args:
        prior: None for uniform, probabilities (K,), or "empirical" for the frequencies of all labels seen.
            Those are known only at the end, so "empirical" keeps every label until `reset()`.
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

    sums: Tensor  # the primitive's tally, then what per-batch priors added to the uniform prior's cross entropy
    rows: list[Tensor]  # predictive, residual, total and class of each label, flat
    soft_labels: list[Tensor]  # flat too

    def __init__(
        self,
        prior: Probabilities | Literal["empirical"] | None = None,
        *,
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
        self._scale = units_per_nat(unit)
        self._empirical = isinstance(prior, str) and prior == "empirical"
        self._prior = None if prior is None or self._empirical else Prior.fixed(prior)  # type: ignore[arg-type]
        # A lone zero adds to the sums of any number of classes, which only the first batch tells.
        self.add_state("sums", torch.zeros(1), dist_reduce_fx="sum")
        if reduction == "none" or self._empirical:
            self.add_state("rows", [], dist_reduce_fx="cat")
        if self._empirical:
            self.add_state("soft_labels", [], dist_reduce_fx="cat")

    def update(
        self, logits: Tensor, target: Tensor, prior: Probabilities | None = None, parts: LabelInformation | None = None
    ) -> None:
        """Add a batch.

        Args:
            logits: (N, K, ...).
            target: Class indices (N, ...), or probabilities (N, K, ...).
            prior: This batch's own prior, such as a baseline model's predictions.
            parts: The batch's `label_information`, where it is known already. It must have this metric's
                options, with a uniform prior in place of "empirical".
        """
        logits, target = checked_batch(logits, target, self.ignore_index)
        if torch.is_grad_enabled():  # as torchmetrics' forward leaves it
            logits, target = logits.detach(), target.detach()
        if prior is not None and (self._empirical or self._prior is not None):
            raise ValueError("The metric has a prior of its own; make it with prior=None to give one per batch.")
        belief = self._prior if prior is None else Prior(prior.detach() if isinstance(prior, Tensor) else prior)
        if parts is None:
            parts = label_information(logits, target, belief, self.ignore_index, self.unit)
        elif parts.residual.requires_grad:
            parts = LabelInformation(*(part.detach() for part in parts))
        sums = self._sums_for(logits)
        primitive.tally(sums, parts, target, logits.shape[1], self.ignore_index)
        if belief is not None and prior is not None:
            sums[-1] += self._cross_entropy_over_uniform(belief.like(logits), logits.shape[1], parts, target)
        if "rows" in self._defaults:
            self._keep(parts, target)

    def forward(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """`update` with a batch, and return that batch's own figures."""
        if self.dist_sync_on_step or self._is_synced:
            return super().forward(*args, **kwargs)
        # torchmetrics' own forward copies every label kept so far, and loses the state if the batch is refused.
        earlier, kept = self.sums, {name: len(pieces) for name, pieces in self._lists().items()}
        batch = self.sums = torch.zeros_like(earlier)
        try:
            self.update(*args, **kwargs)
        finally:
            if self.sums is batch:
                self.sums = earlier + batch if earlier.is_inference() else earlier.add_(batch)
        latest = {name: pieces[kept[name] :] for name, pieces in self._lists().items()}
        self._forward_cache = self._figures(batch if self.sums.shape == batch.shape else self.sums, **latest)
        return self._forward_cache

    def compute(self) -> dict[str, Tensor]:
        """The figures that the class describes. With no label seen, each mean is NaN."""
        return self._figures(self.sums, **self._lists())

    def plot(self, val: dict[str, Tensor] | Sequence[dict[str, Tensor]] | None = None, ax: Any = None) -> Any:
        """Draw a result of `compute()`, or several in sequence, and return the figure and its axes.

        Means are drawn as the partition; one result with `reduction="none"` as a histogram.
        """
        import matplotlib.pyplot as plt

        results = [self.compute()] if val is None else [val] if isinstance(val, dict) else val
        ax = ax or plt.subplots(layout="constrained")[1]
        means = {name: [float(result[name].mean()) for result in results] for name in LabelInformation._fields}
        if len(results) > 1:
            for name, values in means.items():
                ax.plot(values, marker="o", label=name)
            ax.set(xlabel="Step", ylabel=f"Information per label ({self.unit}s)")
            ax.locator_params("x", integer=True)
            ax.legend()
        elif "position" in results[0]:
            values = results[0]["predictive"].flatten().cpu()
            ax.hist(values[values.isfinite()], bins=60)
            ax.axvline(0, color="black", linewidth=0.8)
            ax.set(xlabel=f"Predictive information ({self.unit}s)", ylabel="Labels")
        else:
            ax.bar_label(
                ax.bar(list(means), [value for (value,) in means.values()], color=["C0", "C1", "C2"]), fmt="%.2f"
            )
            ax.axhline(0, color="black", linewidth=0.8)
            ax.set(ylabel=f"Information per label ({self.unit}s)")
        return ax.figure, ax

    def reset(self) -> None:
        """Forget every batch."""
        sums = self.sums
        super().reset()
        if sums.is_cuda and not sums.is_inference():  # a captured CUDA graph goes on adding to this memory
            self.sums = sums.zero_()

    def _sums_for(self, logits: Tensor) -> Tensor:
        sums, size = self.sums, TALLIES + logits.shape[1] + 1
        if sums.device != logits.device:
            raise ValueError(f"The metric is on {sums.device} but logits are on {logits.device}; move it with .to().")
        if sums.numel() != size:
            if sums.numel() > 1 and self._update_count > 1:
                raise ValueError(
                    f"This batch has {logits.shape[1]} classes on axis 1 but earlier ones had "
                    f"{len(sums) - TALLIES - 1}; call reset(), or use one metric for each task."
                )
            with torch.inference_mode(False):  # validation may create what training updates
                sums = self.sums = torch.zeros(size, dtype=_widest(sums.device), device=sums.device)
        return sums

    def _cross_entropy_over_uniform(
        self, prior: Tensor, classes: int, parts: LabelInformation, target: Tensor
    ) -> Tensor:
        dtype = self.sums.dtype
        if target.is_floating_point():
            return -target.to(parts.total.dtype).xlogy(prior.to(parts.total.dtype) * classes).sum(1).sum(dtype=dtype)
        labels = (target != self.ignore_index).sum(dtype=dtype)
        return parts.total.sum(dtype=dtype) / self._scale - labels * math.log(classes)

    def _keep(self, parts: LabelInformation, target: Tensor) -> None:
        if target.is_floating_point():
            label = torch.where(target.sum(1) != 0, _SOFT, _IGNORED)
            if self._empirical:
                self.soft_labels.append(target.movedim(1, -1).flatten().to(parts.total.dtype, copy=True))
        else:
            label = target.where(target != self.ignore_index, _IGNORED)
        self.rows.append(torch.stack([*parts, label], -1).flatten())

    def _lists(self) -> dict[str, list[Tensor]]:
        return {name: getattr(self, name) for name in self._defaults if name != "sums"}

    def _figures(
        self, sums: Tensor, rows: Sequence[Tensor] = (), soft_labels: Sequence[Tensor] = ()
    ) -> dict[str, Tensor]:
        if len(sums) == 1:
            sums = sums.new_zeros(TALLIES + (1 if self._prior is None else len(self._prior.values)) + 1)
        means = sums / sums[TALLIES - 1]
        predictive, residual, total, negative, _ = means[:TALLIES]
        frequencies = means[TALLIES:-1] / means[TALLIES:-1].sum()  # soft labels may sum to 1 only roughly
        if "rows" in self._defaults:
            table = self._joined(rows).view(-1, 4)
            position = (table[:, 3] != _IGNORED).nonzero()[:, 0]
            *each, label = table[position].T
        if self._empirical:
            each = self._against_frequencies(each[1], label, self._joined(soft_labels), frequencies)
            predictive, residual, total = (part.mean() for part in each)
            negative, baseline = (each[0] < 0).to(sums.dtype).mean(), sums.new_zeros(())
        else:
            prior = 1 / len(frequencies) if self._prior is None else self._prior.like(frequencies[None])[0]
            baseline = ((frequencies.xlogy(frequencies) - frequencies.xlogy(prior)).sum() + means[-1]) * self._scale
        fraction = (1 - residual / total).where(total != 0, 0)
        values = torch.stack([predictive, residual, total, negative, baseline, fraction]).float()
        figures = dict(zip(_FIGURES, values, strict=True))
        if self.reduction == "none":
            figures |= LabelInformation(*(part.float() for part in each))._asdict() | {"position": position}
        return figures

    def _against_frequencies(self, residual: Tensor, label: Tensor, soft: Tensor, frequencies: Tensor) -> list[Tensor]:
        """Each label's parts with the frequencies for a prior, which leaves the residual as it is."""
        soft = soft.view(-1, len(frequencies))
        soft = soft[soft.sum(1) != 0]
        prior_cross, entropy = -frequencies.log()[label.long().clamp(min=0)], torch.zeros_like(residual)
        prior_cross[label == _SOFT] = -soft.xlogy(frequencies).sum(1)
        entropy[label == _SOFT] = -soft.xlogy(soft).sum(1)
        predictive = plain.gain(prior_cross, residual / self._scale + entropy, torch.float32)
        return [predictive * self._scale, residual, (prior_cross - entropy) * self._scale]

    def _joined(self, pieces: Sequence[Tensor]) -> Tensor:
        return torch.cat([self.sums.new_empty(0, dtype=_widest(self.device)), *(p.to(self.device) for p in pieces)])

    def _sync_dist(self, dist_sync_fn: Callable = gather_all_tensors, process_group: Any = None) -> None:
        """Unlike torchmetrics' own, this serves a rank that saw no batch and so knows neither classes nor dtype."""
        if self._cache is not None:
            self._cache["sums"] = self.sums  # the same memory again afterwards, for CUDA graphs
        for name, state in self.metric_state.items():
            flat = self._joined(state if isinstance(state, list) else [state])
            gathered = dist_sync_fn(flat, group=process_group or self.process_group)
            setattr(self, name, gathered if isinstance(state, list) else pad_sequence(gathered).sum(1))

    def _apply(self, fn: Callable, exclude_state: Sequence[str] = "") -> Self:
        """Follow the owning module to a device, but never to a narrower dtype."""
        device = fn(torch.zeros(1, device=self.device)).device
        super()._apply(lambda state: state.to(device, _widest(device)), exclude_state)
        return self


def _widest(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "mps" else torch.float64
