"""Binary and multi-label information, its loss and its metric, against Theorem 1 and PyTorch in float64."""

import copy
import math
import pickle

import pytest
import torch
from batches import assert_close, assert_tag_figures, gradient, tag_parts, widened
from torch import nn
from torch.distributions import Bernoulli

import rational_info as ri
from rational_info.kernels import binary

INF = math.inf
SHAPES = {
    "one label": lambda: torch.randn(()),
    "binary": lambda: torch.randn(37),
    "tags": lambda: torch.randn(19, 5),
    "many samples": lambda: torch.randn(9001, 11),  # several claims, and a prior that is tiled
    "many tags": lambda: torch.randn(3, 1031),
    "image": lambda: torch.randn(2, 3, 5, 7),
    "channels last": lambda: torch.randn(2, 5, 4, 3).permute(0, 3, 1, 2),
    "sliced": lambda: torch.randn(9, 41)[1:, ::2],
}


@pytest.fixture(params=["fused", "plain"], autouse=True)
def route(request, monkeypatch):
    monkeypatch.setattr(binary, "_FUSE_LOSS_FROM", 0)
    if request.param == "plain":
        monkeypatch.setattr(binary, "_can_fuse", lambda *_: False)
    return request.param


def information(*arguments, **options):
    return ri.label_information(*arguments, task="multilabel", **options)


def batch(shape, device, dtype=torch.float32):
    """Logits, and labels of which some are hard, some soft and some missing."""
    logits = (4 * SHAPES[shape]()).to(device, dtype).requires_grad_()
    target = (2 * torch.rand(logits.shape) - 0.5).clamp(0, 1)
    target.view(-1)[1::7] = -100
    return logits, target.to(device)


@pytest.mark.parametrize("kind", ["uniform", "number", "per tag", "per label"])
@pytest.mark.parametrize("shape", SHAPES)
def test_parts_and_gradients_follow_theorem_1(shape, kind, device):
    logits, target = batch(shape, device)
    per_tag, per_label = torch.rand(logits.shape[1:2]).to(device), torch.rand(logits.shape).to(device) * 0.98 + 0.01
    prior, broadcast = {
        "uniform": (None, 0.5),
        "number": (0.2, 0.2),
        "per tag": (per_tag, per_tag.view(per_tag.shape + (1,) * (logits.ndim - 2))),
        "per label": (per_label, per_label),
    }[kind]
    wide, upstream = widened(logits), torch.randn(logits.shape, device=device)
    parts, expected = information(logits, target, prior), tag_parts(wide, target, broadcast)
    for part, wanted in zip(parts, expected, strict=True):
        assert_close(part, wanted)
    mixed, wanted = (predictive * upstream + 2 * residual for predictive, residual, _ in (parts, expected))
    assert_close(gradient(mixed.sum(), logits), gradient(wanted.sum(), wide))


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int8, torch.int64, torch.float16])
def test_hard_labels_of_any_dtype(dtype, device):
    logits, target = torch.randn(9, 5, device=device), torch.rand(9, 5, device=device) < 0.3
    assert_close(information(logits, target.to(dtype)).predictive, tag_parts(logits, target, 0.5)[0])
    assert_close(
        ri.BinaryResidualInformationLoss()(logits, target.to(dtype)), nn.BCEWithLogitsLoss()(logits, target * 1.0)
    )


def test_what_has_no_label_reaches_nothing(device):
    logits = torch.tensor([math.nan, INF, 0.0], device=device, requires_grad=True)
    parts = information(logits, torch.tensor([255, 255, 1], dtype=torch.uint8, device=device), ignore_index=255)
    assert_close(torch.stack(parts), [[0, 0, 0], [0, 0, 1], [0, 0, 1]])
    assert_close(gradient(parts.residual.sum(), logits), [0, 0, -0.5 / math.log(2)])


def test_extreme_logits(device):
    logits = torch.tensor([INF, -INF, INF, -INF, 1e30, -1e30, 30, -30], device=device, requires_grad=True)
    target = torch.tensor([1.0, 0, 0, 0.5, 1, 1, 1, 0], device=device)
    parts = information(logits, target, unit="nat")
    expected = torch.tensor([0, 0, INF, INF, 0, 1e30, math.exp(-30), math.exp(-30)], device=device)
    torch.testing.assert_close(parts.residual, expected, rtol=1e-5, atol=0)
    assert_close(parts.predictive[:4], [math.log(2), math.log(2), -INF, -INF])
    assert_close(gradient(parts.residual.sum(), logits), [0, 0, 1, -0.5, 0, -1, 0, 0])


def test_the_loss_of_a_certain_and_right_prediction_is_zero():
    logits = torch.tensor([INF, -INF], requires_grad=True)
    loss = ri.BinaryResidualInformationLoss()(logits, torch.tensor([1.0, 0.0]))
    assert loss == 0
    assert not gradient(loss, logits).any()


def test_a_prior_that_rules_a_label_out(device):
    parts = information(torch.zeros(2, 2, device=device), torch.tensor([[0, 1], [1, 0]], device=device), [0, 1])
    assert_close(parts.predictive, [[-1, -1], [INF, INF]])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_predicting_the_prior_is_never_negative(dtype, device):
    prior = torch.linspace(-14, 14, 500, dtype=torch.float64).sigmoid().to(device, dtype)
    target = torch.tensor([[0.0], [1.0], [0.3]], device=device).expand(3, 500)
    assert not information(prior.logit().float().expand(3, 500), target, prior).predictive.any()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_precision(dtype, device):
    logits, target = batch("tags", device, dtype)
    wide, is_wide = widened(logits), dtype == torch.float64
    residual, expected = information(logits, target).residual, tag_parts(wide, target, 0.5)[1]
    assert residual.dtype == (dtype if is_wide else torch.float32)
    assert_close(residual, expected, 1e-13 if is_wide else 2e-5)
    assert_close(gradient(residual.sum(), logits), gradient(expected.sum(), wide), 1e-13 if is_wide else 1e-2)


def test_gradients_reach_soft_labels_and_priors_twice(device):
    logits, target, prior = (torch.rand(2, 3, dtype=torch.float64, device=device) * 0.8 + 0.1 for _ in range(3))
    for inputs in (logits.requires_grad_(),), (logits, target.clone().requires_grad_(), prior.clone().requires_grad_()):

        def parts(*given):
            return information(*given, *(target, prior)[len(given) - 1 :])[:2]

        assert torch.autograd.gradcheck(parts, inputs, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(parts, inputs)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(
    ("shape", "weight", "pos_weight"),
    [
        *[(shape, None, None) for shape in SHAPES],
        ("tags", (19, 1), (5,)),
        ("many samples", (9001, 11), (11,)),
        ("many tags", (), (1, 1031)),
        ("image", (2, 1, 5, 7), (3, 1, 1)),
        ("channels last", (4,), (3, 1, 1)),
    ],
)
def test_the_loss_is_pytorchs(shape, weight, pos_weight, reduction, device):
    logits, target = batch(shape, device)
    weight, pos_weight = (None if size is None else 3 * torch.rand(size) for size in (weight, pos_weight))
    options, wide, target = (weight, None, None, reduction, pos_weight), widened(logits), target.clamp(min=0)
    loss = ri.BinaryResidualInformationLoss(*options).to(device)(logits, target)
    expected = nn.BCEWithLogitsLoss(*options).to(device, torch.float64)(wide, target.double())
    assert_close(loss, expected)
    scale, upstream = logits.numel() if reduction == "mean" else 1, torch.randn_like(loss)
    assert_close(gradient(loss, logits, upstream) * scale, gradient(expected, wide, upstream) * scale)


def test_the_loss_takes_any_target_for_its_caller_to_mask(device):
    logits, target = batch("tags", device)
    ours, theirs = (make(reduction="none") for make in (ri.BinaryResidualInformationLoss, nn.BCEWithLogitsLoss))
    assert_close(ours(logits, target), theirs(logits.double(), target.double()), 1e-4)


def test_the_loss_goes_backward_again_and_twice(device):
    logits, target = torch.randn(40, device=device, requires_grad=True), torch.rand(40, device=device)
    loss, belief = ri.BinaryResidualInformationLoss(reduction="sum")(logits, target), logits.detach().sigmoid()
    for times in 1, 2, 3:
        loss.backward(retain_graph=True)
        assert_close(logits.grad, times * (belief - target))
    (slope,) = torch.autograd.grad(loss, logits, create_graph=True)
    assert_close(gradient(slope.sum(), logits), belief * (1 - belief))


def test_float16_gradients_are_scaled_before_they_are_rounded(device):
    logits = torch.full((50_000,), -8.0, device=device, dtype=torch.float16, requires_grad=True)
    with torch.autocast(device.type):
        loss = ri.BinaryResidualInformationLoss()(logits, torch.zeros_like(logits))
    assert loss.dtype == torch.float32
    assert_close(gradient(loss * 50_000, logits) * (1 + math.exp(8)), torch.ones(50_000), 1e-3)


def test_checkpoints_observers_and_copies():
    theirs, ours = (
        nn.BCEWithLogitsLoss(pos_weight=torch.rand(3)),
        ri.BinaryResidualInformationLoss(pos_weight=torch.ones(3)),
    )
    ours.load_state_dict(theirs.state_dict())
    logits, target, seen = torch.randn(4, 3), torch.rand(4, 3), []
    with ours.register_observer(lambda *batch: seen.append(batch)):
        assert_close(ours(logits, target), theirs(logits, target))
    assert_close(pickle.loads(pickle.dumps(ours))(logits, target), ours(logits, target))
    assert seen == [(logits, target, None)]
    assert isinstance(ours, nn.BCEWithLogitsLoss)


def test_transforms(device):
    logits, target = batch("tags", device)
    criterion = ri.BinaryResidualInformationLoss(reduction="sum", pos_weight=torch.rand(5)).to(device)

    def objective(logits, target):
        return criterion(logits, target.clamp(min=0)) + information(logits, target, 0.3).predictive.sum()

    expected = gradient(objective(logits, target), logits)
    compiled = torch.compile(objective, fullgraph=True, backend="aot_eager")
    assert_close(gradient(compiled(logits, target), logits), expected)
    assert_close(torch.func.vmap(torch.func.grad(objective))(logits, target), expected)


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("prior", [None, 0.2, "per tag", "empirical", "per label"])
@pytest.mark.parametrize("shape", ["binary", "many samples", "channels last"])
def test_the_metric_is_exact_over_uneven_batches(shape, prior, reduction, device):
    logits, target = batch(shape, device)
    each = torch.rand(logits.shape, device=device) * 0.9 + 0.05 if prior == "per label" else None
    if prior == "per tag":
        prior = torch.rand(logits.shape[1:2] or 1).tolist()
    metric = ri.LabelInformationMetric(prior if each is None else None, task="multilabel", reduction=reduction)
    metric.update(logits[:1], target[:1], None if each is None else each[:1])
    metric.update(logits[:0], target[:0], None if each is None else each[:0])
    metric(logits[1:], target[1:], None if each is None else each[1:])
    assert_tag_figures(copy.deepcopy(metric).compute(), logits, target, prior if each is None else each, reduction)


@pytest.mark.parametrize("prior", [None, "empirical"])
def test_a_tag_without_labels_and_one_that_never_occurs(prior, device):
    logits, target = torch.zeros(2, 3, device=device), torch.tensor([[-100, 0, 1], [-100, 0, 0]], device=device)
    metric = ri.LabelInformationMetric(prior, task="multilabel")
    metric.update(logits, target, parts=information(logits, target))
    expected = [0, 1, 1, 0, 0.5, 0] if prior is None else [-0.5, 1, 0.5, 0.5, 0, -1]
    assert_close(torch.stack(list(metric.compute().values())), expected)
    with pytest.raises(ValueError, match=r"2 tags.*earlier ones had 3"):
        metric.update(logits[:, :2], target[:, :2])


LOGITS, MULTI_HOT = torch.zeros(2, 3), torch.tensor([[1, 0, 1], [0, 0, 1]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ri.label_information(LOGITS, MULTI_HOT), 'task="multilabel"'),
        (lambda: ri.label_information(LOGITS, MULTI_HOT.float()), 'task="multilabel"'),
        (lambda: ri.label_information(LOGITS[:, :1], MULTI_HOT[:, 0]), 'task="multilabel"'),
        (lambda: ri.label_information(LOGITS[:, :1], MULTI_HOT[:, :1].float()), 'task="multilabel"'),
        (lambda: ri.label_information(LOGITS[0], MULTI_HOT[0]), 'task="multilabel"'),
        (lambda: ri.label_information(LOGITS, MULTI_HOT, task="binary"), "with one tag"),
        (lambda: information(LOGITS, MULTI_HOT[:, 0]), 'task="multiclass"'),
        (lambda: information(LOGITS[:, :1], MULTI_HOT[:, 0]), "view_as"),
        (lambda: information(MULTI_HOT, LOGITS), "floating point"),
        (lambda: information(LOGITS, 2 * MULTI_HOT), r"Label 2 at target\[0, 0\]"),
        (lambda: information(LOGITS, MULTI_HOT - 1), r"Label -1 at target\[0, 1\].*ignore_index"),
        (lambda: information(LOGITS, LOGITS / 0), "Label nan"),
        (lambda: information(LOGITS, MULTI_HOT, ignore_index=0), "own value"),
        (lambda: information(LOGITS, MULTI_HOT, [0.5, 0.5]), r"shape \(3,\) for one per tag"),
        (lambda: information(LOGITS, MULTI_HOT, [1, 0, 2]), "found 2"),
        (lambda: information(LOGITS - INF, MULTI_HOT, 0), r"rule out the label at \[0, 0\]"),
        (lambda: ri.BinaryResidualInformationLoss(pos_weight=torch.ones(2))(LOGITS, MULTI_HOT), "pos_weight of shape"),
        (lambda: ri.BinaryResidualInformationLoss(reduction="max"), "reduction"),
    ],
)
def test_errors_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_one_column_of_logits_needs_its_task_whatever_the_values(value, device):
    for place in device, "meta":  # the values of a meta tensor cannot be read
        logits, target = torch.randn(4, 1, device=place), torch.full((4, 1), value, device=place)
        for call in ri.label_information, ri.LabelInformationMetric().update:
            with pytest.raises(ValueError, match='task="multilabel"'):
                call(logits, target)
    assert ri.ResidualInformationLoss()(torch.randn(4, 1), torch.full((4, 1), value)) == 0  # as PyTorch's


@pytest.mark.parametrize("loss", [ri.ResidualInformationLoss, ri.PredictiveInformationLoss])
@pytest.mark.parametrize("task", ["multilabel", "binary", "regression"])
def test_a_loss_for_classes_names_the_loss_for_another_task(loss, task):
    with pytest.raises(ValueError, match=r"BinaryResidualInformationLoss.*prior=Normal"):
        loss(task=task)


def test_bernoulli_beliefs_give_the_predictive_loss_of_tags():
    logits, target = (30 * torch.randn(9, 3)).requires_grad_(), torch.rand(9, 3) < 0.4
    prior = torch.tensor([0.1, 0.5, 0.7])
    loss = ri.PredictiveInformationLoss(Bernoulli(prior), task="regression")(Bernoulli(logits=logits), target)
    expected = nn.BCEWithLogitsLoss()(logits, target.float()) - nn.BCELoss()(prior.expand(9, 3), target.float())
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(value, logits) for value in (loss, expected)))
