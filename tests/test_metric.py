import math
import pickle

import pytest
import torch
import torch.distributed as dist
import torchmetrics
from batches import assert_close, assert_tag_figures, labels_for, theorem_parts
from matplotlib.figure import Figure
from scipy.stats import entropy
from torch.nn import functional as F

import rational_info as ri

PRIORS = {"uniform": None, "fixed": [0.4, 0.3, 0.1, 0.1, 0.1], "empirical": "empirical"}


def expected_figures(logits, target, prior):
    kept = torch.ones_like(logits[:, 0], dtype=torch.bool) if target.is_floating_point() else target != -100
    view = target.movedim(1, -1)[kept] if target.is_floating_point() else F.one_hot(target[kept], logits.shape[1])
    frequencies = view.double().mean(0)
    if isinstance(prior, str):
        prior = frequencies
    elif prior is not None:
        prior = torch.as_tensor(prior, device=logits.device)
    predictive, residual, total = (part[kept] for part in theorem_parts(logits, target, prior))
    ignoring_input = frequencies.log().view(-1, *[1] * (logits.ndim - 2)).expand(logits.shape)
    return {
        "predictive": predictive,
        "residual": residual,
        "total": total,
        "negative_fraction": (predictive < 0).double().mean(),
        "baseline": theorem_parts(ignoring_input, target, prior)[0][kept].mean(),
        "predictive_fraction": predictive.sum() / total.sum(),
    }


@pytest.mark.parametrize("kind", ["index", "soft"])
@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("prior", PRIORS)
def test_uneven_batches_give_the_figures_of_all_labels(prior, reduction, kind, path, device):
    logits = torch.randn(40, 5, 3, device=device, requires_grad=True)
    target, metric = labels_for(logits, kind), ri.LabelInformationMetric(PRIORS[prior], reduction=reduction).to(device)
    for index, batch in enumerate(zip(logits.split([1, 30, 0, 9]), target.split([1, 30, 0, 9]), strict=True)):
        (metric if index % 2 else metric.update)(*batch)
    result = metric.compute()
    for name, value in expected_figures(logits, target, PRIORS[prior]).items():
        assert not result[name].requires_grad
        assert_close(result[name], value.mean() if reduction == "mean" else value)
    if reduction == "none" and kind == "index":
        assert torch.equal(result["position"], (target.flatten() != -100).nonzero()[:, 0])


@pytest.mark.parametrize("classes", [2, 255, 1000])
def test_baseline_is_what_the_frequencies_earn(classes, path, device):
    target = (torch.rand(5000) ** 3 * classes).long()
    metric = ri.LabelInformationMetric(unit="nat").to(device)
    parts = ri.LabelInformation(*torch.ones(3, 5000, device=device))
    metric.update(torch.empty(5000, classes, device=device), target.to(device), parts=parts)
    assert_close(metric.compute()["baseline"], math.log(classes) - entropy(target.bincount()))


@pytest.mark.parametrize("kind", ["index", "soft"])
def test_a_prior_for_each_sample(kind, path, device):
    logits, prior = torch.randn(30, 5, device=device), torch.randn(30, 5, device=device).softmax(1)
    target, metric = labels_for(logits, kind), ri.LabelInformationMetric().to(device)
    metric.update(logits[:7], target[:7], prior[:7])
    metric.update(logits[7:], target[7:], prior[7:])
    for name, value in expected_figures(logits, target, prior).items():
        assert_close(metric.compute()[name], value.mean())


def test_predicting_the_frequencies_is_not_negative(device):
    target = torch.tensor([0] * 7 + [1] * 3 + [3], device=device)
    metric = ri.LabelInformationMetric("empirical").to(device)
    metric.update((target.bincount() / 11).log().repeat(11, 1), target)
    assert metric.compute()["negative_fraction"] == 0
    assert metric.compute()["predictive"] == 0


def test_values_between_0_and_1_are_still_logits(device):
    logits, target = torch.tensor([[0.2, 0.8], [-3, 2]], device=device), torch.tensor([0, 1], device=device)
    metric = ri.LabelInformationMetric()  # it follows its first batch to the device
    alone = [metric(logits[row : row + 1], target[row : row + 1])["residual"] for row in range(2)]
    assert_close(torch.stack(alone), F.cross_entropy(logits, target, reduction="none") / math.log(2))
    assert_close(metric.compute()["residual"], metric(logits, target)["residual"])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_state_keeps_its_width_when_its_owner_is_cast(dtype, device):
    metric = ri.LabelInformationMetric().to(device)
    logits, target = torch.zeros(1, 2, dtype=dtype, device=device), torch.tensor([0], device=device)
    for step in range(3000):
        if step in (0, 2501):
            torch.nn.Sequential(metric).to(dtype)
        metric.update(logits, target)
    assert metric.sums[1].item() == pytest.approx(3000, abs=1e-3)


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("nothing", [torch.full((2,), -100), torch.zeros(2, 5)], ids=["index", "soft"])
def test_a_batch_without_labels_is_skipped(nothing, prior, path, device):
    logits, metric = torch.randn(2, 5, device=device), ri.LabelInformationMetric(PRIORS[prior]).to(device)
    before = metric(logits, torch.tensor([0, 1], device=device))
    metric.update(logits, nothing.to(device))
    torch.testing.assert_close(metric.compute(), before)


def test_in_a_collection(device):
    logits, target = torch.randn(50, 5, device=device), torch.randint(5, (50,), device=device)
    metrics = {name: ri.LabelInformationMetric(prior) for name, prior in PRIORS.items()}
    metrics |= {"twin": ri.LabelInformationMetric(), "accuracy": torchmetrics.Accuracy("multiclass", num_classes=5)}
    collection = torchmetrics.MetricCollection(metrics).to(device)
    for _ in range(2):
        collection.reset()
        for batch in zip(logits.split(20), target.split(20), strict=True):
            collection.update(*batch)
        result = collection.compute()
        for name, prior in (PRIORS | {"twin": None}).items():
            assert_close(result[f"{name}_predictive"], expected_figures(logits, target, prior)["predictive"].mean())


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_twins_in_a_collection_count_each_batch_once(reduction, device):
    logits, target = torch.randn(30, 5, device=device), torch.randint(5, (30,), device=device)
    collection = torchmetrics.MetricCollection({name: ri.LabelInformationMetric(reduction=reduction) for name in "ab"})
    collection.to(device)
    for step, rows in zip([collection.update, collection, collection.update], torch.arange(30).split(10), strict=True):
        step(logits[rows], target[rows])
    expected = expected_figures(logits, target, None)["residual"]
    for name in "a_residual", "b_residual":
        assert_close(collection.compute()[name], expected.mean() if reduction == "mean" else expected)


def test_a_collection_keeps_different_options_apart():
    metrics = {"all": ri.LabelInformationMetric(), "some": ri.LabelInformationMetric(ignore_index=0)}
    collection, logits = torchmetrics.MetricCollection(metrics), torch.tensor([[0.25, 0.5, 0.25]]).log()
    for label in 1, 0:
        collection.update(logits, torch.tensor([label]))
    assert_close(torch.stack([collection.compute()[f"{name}_residual"] for name in metrics]), [1.5, 1])


@pytest.mark.parametrize("prior", PRIORS)
def test_a_running_window(prior, device):
    logits, target = torch.randn(30, 5, device=device), torch.randint(5, (30,), device=device)
    running = torchmetrics.wrappers.Running(ri.LabelInformationMetric(PRIORS[prior]), window=2).to(device)
    for batch in zip(logits.split(10), target.split(10), strict=True):
        running.update(*batch)
    expected = expected_figures(logits[10:], target[10:], PRIORS[prior])["predictive"].mean()
    assert_close(running.compute()["predictive"], expected)


def test_validation_in_inference_mode_then_training_then_a_copy(path, device):
    logits, target = torch.zeros(1, 4, device=device), torch.tensor([0], device=device)
    metric = ri.LabelInformationMetric().to(device)
    with torch.inference_mode():
        metric(logits, target)
        metric(logits, target)
    metric.update(logits, F.one_hot(target, 4).float())
    assert_close(pickle.loads(pickle.dumps(metric)).compute()["residual"], 2)


def rank_work(rank, rendezvous, logits, target):
    dist.init_process_group("gloo", rendezvous, rank=rank, world_size=2)
    for prior in PRIORS.values():
        for reduction in "mean", "none":
            for cut in 0, 7:  # the first rank sees nothing, then a few
                metric, rows = (
                    ri.LabelInformationMetric(prior, reduction=reduction),
                    [slice(cut), slice(cut, None)][rank],
                )
                if len(target[rows]):
                    metric.update(logits[rows], target[rows])
                for result in metric.compute(), metric.compute():
                    for name, value in expected_figures(logits, target, prior).items():
                        assert_close(result[name], value.mean() if reduction == "mean" else value)
                tags = (logits.roll(1, 0) + 0.5).clamp(0, 1)
                metric = ri.LabelInformationMetric(prior, task="multilabel", reduction=reduction)
                if len(tags[rows]):
                    metric.update(logits[rows], tags[rows])
                assert_tag_figures(metric.compute(), logits, tags, prior, reduction)
    dist.destroy_process_group()


def test_ranks_agree_with_one_process(tmp_path):
    logits = torch.randn(30, 5)
    torch.multiprocessing.spawn(rank_work, (f"file://{tmp_path}/rendezvous", logits, labels_for(logits, "index")), 2)


def test_plots():
    logits, target = torch.randn(50, 5), torch.randint(5, (50,))
    means, each = ri.LabelInformationMetric(), ri.LabelInformationMetric(reduction="none")
    result = means(logits, target)
    each.update(logits, target)
    _, bars = means.plot(ax=Figure().subplots())
    heights = [float(result[name]) for name in ("predictive", "residual", "total")]
    assert [bar.get_height() for bar in bars.patches] == pytest.approx(heights)
    _, lines = means.plot([result, result], ax=Figure().subplots())
    assert [line.get_ydata()[1] for line in lines.lines] == pytest.approx(heights)
    _, histogram = each.plot(ax=Figure().subplots())
    assert sum(bar.get_height() for bar in histogram.patches) == 50


def test_errors_name_their_cause_and_leave_the_state_alone():
    metric, target = ri.LabelInformationMetric(), torch.tensor([0, 1])
    before = metric(torch.randn(2, 3), target)
    with pytest.raises(ValueError, match=r"4 classes.*earlier ones had 3"):
        metric.update(torch.zeros(2, 4), target)
    with pytest.raises(ValueError, match="Label 5"):
        metric.update(torch.zeros(2, 3), target * 5)
    with pytest.raises(ValueError, match="Label 5"):
        metric(torch.zeros(2, 3), target * 5)
    torch.testing.assert_close(metric.compute(), before)
    with pytest.raises(ValueError, match="prior of its own"):
        ri.LabelInformationMetric("empirical").update(torch.zeros(2, 2), target, [0.5, 0.5])
    with pytest.raises(ValueError, match="one value for each label"):
        metric.update(torch.zeros(2, 3), target, parts=ri.label_information(torch.zeros(1, 3), target[:1]))
    with pytest.raises(ValueError, match="belongs to its batch"):
        ri.LabelInformationMetric(torch.eye(2))
    with pytest.raises(ValueError, match="sum to 1"):
        ri.LabelInformationMetric([1, 2])
    with pytest.raises(ValueError, match="reduction"):
        ri.LabelInformationMetric(reduction="sum")
