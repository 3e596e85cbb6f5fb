import math

import numpy as np
import pytest
import torch
from batches import LAYOUTS, assert_close, gradient, labels_for, laid_out, theorem_parts, widened
from hypothesis import assume, given
from hypothesis import strategies as st

import rational_info as ri

KINDS = ["index", "soft"]

# Prediction, claimed label, true label, then (prediction, residual, sum) by KL, by Lindley, and for each label.
WORKED_TABLES = {
    "paper": (
        [0.952, 0.00001, 0.045, 0.00072, 0.00001, 0.0006, 0.00001, 0.00001, 0.00001, 0.00163],
        (3, 0),
        {"kl": [(3.02, 10.44, 13.46), (3.02, 0.07, 3.09)], "lindley": (3.02, 0.30, 3.32)},
        [(-7.11, 10.44, 3.32), (3.25, 0.07, 3.32)],
    ),
    "slides": (
        [0.03, 0.0012, 0.607, 0.0364, 0.0012, 0.0012, 0.02, 0.0012, 0.3006, 0.0012],
        (2, 3),
        {"kl": [(1.87, 0.72, 2.59), (1.87, 4.78, 6.65)], "lindley": (1.87, 1.45, 3.32)},
        [(2.60, 0.72, 3.32), (-1.46, 4.78, 3.32)],
    ),
}


@pytest.mark.parametrize("table", WORKED_TABLES)
def test_worked_tables(table, path, device):
    prediction, labels, others, proposed = WORKED_TABLES[table]
    prediction, labels = torch.tensor([prediction] * 2, device=device), torch.tensor(labels, device=device)
    parts = ri.label_information(prediction.log(), labels)
    assert torch.stack(parts, 1).cpu().numpy() == pytest.approx(np.array(proposed), abs=0.01)

    one = torch.ones_like(prediction)
    kl = ri.information(prediction, prediction, one / 10)
    kl_row = torch.stack([kl, parts.residual, kl + parts.residual], 1)
    assert kl_row.cpu().numpy() == pytest.approx(np.array(others["kl"]), abs=0.01)
    before, after = (float(ri.information(belief, one, belief)[0]) for belief in (one / 10, prediction))
    assert (before - after, after, before) == pytest.approx(others["lindley"], abs=0.01)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_values_and_gradients_follow_theorem_1(layout, kind, path, device):
    logits = laid_out(layout, device)
    target, before, wide = labels_for(logits, kind), logits.detach().clone(), widened(logits)
    parts, expected = ri.label_information(logits, target), theorem_parts(wide, target)
    for part, wanted in zip(parts, expected, strict=True):
        assert part.dtype == torch.float32
        assert_close(part, wanted)
    a, b = torch.randn(2, *parts.total.shape, device=device)
    assert_close(
        gradient((a * parts.predictive + b * parts.residual).sum(), logits),
        gradient((a * expected[0] + b * expected[1]).sum(), wide),
    )
    assert torch.equal(logits, before)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("layout", ["ten classes", "long odd rows", "image"])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.bfloat16, 1e-2), (torch.float16, 1e-3), (torch.float64, 1e-12)]
)
def test_other_precisions(dtype, tolerance, layout, kind, path, device):
    logits = laid_out(layout, device, dtype)
    target, wide = labels_for(logits, kind), widened(logits)
    parts, expected = ri.label_information(logits, target), theorem_parts(wide, target)
    for part, wanted in zip(parts, expected, strict=True):
        assert part.dtype == torch.promote_types(dtype, torch.float32)
        assert_close(part, wanted, min(tolerance, 2e-5))
    assert_close(gradient(parts.predictive.sum(), logits), gradient(expected[0].sum(), wide), tolerance)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("layout", ["ten classes", "odd rows", "image"])
@pytest.mark.parametrize("extent", ["fixed", "per sample", "per label"])
def test_priors(extent, layout, kind, path, device):
    logits = laid_out(layout, device)
    target = labels_for(logits, kind)
    shape = {"fixed": logits.shape[1:2], "per sample": logits.shape[:2], "per label": logits.shape}[extent]
    prior = torch.randn(shape, device=device).softmax(min(1, len(shape) - 1))
    spread = prior if extent == "fixed" else prior.view(*shape, *[1] * (logits.ndim - len(shape)))
    parts = ri.label_information(logits, target, prior)
    for part, wanted in zip(parts, theorem_parts(logits, target, spread), strict=True):
        assert_close(part, wanted)
    uniform = ri.label_information(logits, target)
    assert_close(gradient(parts.predictive.sum(), logits), gradient(uniform.predictive.sum(), logits), 1e-6)


@pytest.mark.parametrize(
    "prior", [[0.5, 0.25, 0.25], np.array([0.5, 0.25, 0.25]), torch.tensor([0.5, 0.25, 0.25]).half()]
)
def test_a_prior_may_be_any_array_on_the_host(prior, device):
    parts = ri.label_information(torch.zeros(2, 3, device=device), torch.tensor([0, 1], device=device), prior)
    assert_close(parts.total, [1, 2])


@given(
    seed=st.integers(0, 2**31),
    classes=st.sampled_from([1, 2, 7, 40]),
    trailing=st.sampled_from([(), (3,), (2, 2)]),
    spread=st.floats(0, 100),
    kind=st.sampled_from(KINDS),
    uniform=st.booleans(),
)
def test_the_total_is_conserved(seed, classes, trailing, spread, kind, uniform, path, device):
    assume(classes > 1 or kind != "soft")  # refused, as binary labels without their task
    torch.manual_seed(seed)
    first, second = spread * torch.randn(2, 4, classes, *trailing, device=device, dtype=torch.float64)
    target, prior = labels_for(first, kind), None if uniform else torch.randn(classes).softmax(0)
    parts, others = ri.label_information(first, target, prior), ri.label_information(second, target, prior)
    assert_close(parts.predictive + parts.residual, parts.total, 1e-10)
    assert torch.equal(parts.total, others.total)
    assert (parts.residual > -1e-6).all()


@pytest.mark.parametrize("kind", KINDS)
def test_gradient_checks(kind, path, device):
    logits = torch.randn(3, 4, 2, dtype=torch.float64, device=device, requires_grad=True)
    target = labels_for(logits, kind)

    def parts(logits):
        return ri.label_information(logits, target)[:2]

    fast = path == "interpreted"
    assert torch.autograd.gradcheck(parts, logits, check_batched_grad=True, check_forward_ad=True, fast_mode=fast)
    assert torch.autograd.gradgradcheck(parts, logits, fast_mode=fast)


def test_gradients_reach_soft_labels_and_priors(device):
    inputs = [torch.randn(3, 4, dtype=torch.float64, device=device, requires_grad=True) for _ in range(3)]
    assert torch.autograd.gradcheck(lambda x, t, q: ri.label_information(x, t.softmax(1), q.softmax(1)), inputs)


def test_units(path, device):
    logits, target = torch.zeros(1, 8, device=device), torch.tensor([5], device=device)
    assert_close(ri.label_information(logits, target).total, [3])
    assert_close(ri.label_information(logits, target, unit="nat").residual, [math.log(8)])


@pytest.mark.parametrize("target", [torch.tensor(1), torch.tensor([0.0, 1, 0, 0]), torch.tensor(1, dtype=torch.uint8)])
def test_a_lone_sample(target, path, device):
    parts = ri.label_information(torch.zeros(4, device=device), target.to(device))
    assert_close(parts.residual, 2)


def test_an_empty_batch(path, device):
    parts = ri.label_information(torch.zeros(0, 4, device=device), torch.zeros(0, dtype=torch.long, device=device))
    assert [part.shape for part in parts] == [(0,)] * 3


@pytest.mark.parametrize("padding", [math.nan, -math.inf])
@pytest.mark.parametrize("kind", KINDS)
def test_ignored_places_are_zero_whatever_they_hold(kind, padding, path, device):
    logits, target = torch.randn(4, 5, device=device), torch.tensor([4, 99, 0, 2], device=device)
    logits[1] = padding
    if kind == "soft":
        target = (target[:, None] == torch.arange(5, device=device)).float()
    parts = ri.label_information(logits.requires_grad_(), target, ignore_index=99 if kind == "index" else -100)
    assert [part[1].item() for part in parts] == [0, 0, 0]
    found = gradient(parts.residual.sum(), logits)
    assert found.isfinite().all()
    assert not found[1].any()


@pytest.mark.parametrize("classes", [3, 40])
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_diverged_model_is_not_hidden(bad, classes, path, device):
    logits = torch.randn(2, classes, device=device)
    logits[0, 1] = bad
    residual = ri.label_information(logits.requires_grad_(), torch.tensor([0, 0], device=device)).residual
    assert residual.isnan().tolist() == [True, False]
    assert gradient(residual.sum(), logits).isnan().any(1).tolist() == [True, False]


def test_half_precision_sums_do_not_overflow(path, device):
    logits = torch.zeros(4, 16, 8192, dtype=torch.float16, device=device)
    assert_close(ri.label_information(logits, torch.zeros(4, 8192, dtype=torch.long, device=device)).residual.mean(), 4)


@pytest.mark.parametrize("target", [torch.tensor([1]), torch.tensor([[0.0, 1, 0, 0]])])
def test_huge_logits(target, path, device):
    logits = torch.full((1, 4), 3e8, device=device, requires_grad=True)
    parts = ri.label_information(logits, target.to(device), unit="nat")
    assert_close(parts.residual, [math.log(4)])
    assert parts.predictive.item() == 0
    assert_close(gradient(parts.residual.sum(), logits), [[0.25, -0.75, 0.25, 0.25]])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("classes", [3, 7, 10, 100, 1000, 50_257])
def test_predicting_the_prior_is_not_negative(classes, kind, path, device):
    prior = torch.randn(classes, device=device).softmax(0)
    logits = prior.log().repeat(8, 1)
    target = labels_for(logits, kind)
    assert not ri.label_information(logits, target, prior).predictive.any()
    assert not ri.label_information(logits, target, 1.002 * prior.repeat(8, 1)).predictive.any()
    assert not ri.label_information(torch.zeros_like(logits), target).predictive.any()


@pytest.mark.parametrize("classes", [4, 20_000])
def test_masked_classes(classes, path, device):
    logits = torch.full((2, classes), -math.inf, device=device)
    logits[:, -2:] = 0
    parts = ri.label_information(logits.requires_grad_(), torch.tensor([classes - 1, 0], device=device))
    assert_close(parts.residual, [1, math.inf])
    assert parts.predictive[1] == -math.inf
    assert_close(parts.total, [math.log2(classes)] * 2)
    assert gradient(parts.residual.sum(), logits).isfinite().all()


@pytest.mark.parametrize("learned_label", [False, True])
def test_zeros_in_soft_labels_and_predictions(learned_label, path, device):
    logits = torch.tensor([[0, 0.5, 0.5], [0.5, 0, 0.5]], device=device).log().requires_grad_()
    target = torch.tensor([[0.0, 1, 0]] * 2, device=device, requires_grad=learned_label)
    residual = ri.label_information(logits, target).residual
    assert_close(residual, [1, math.inf])
    for found in torch.autograd.grad(residual[0], [logits, target] if learned_label else [logits]):
        assert found[0].isfinite().all()


def test_a_prior_that_rules_out_the_label(path, device):
    parts = ri.label_information(torch.zeros(2, 2, device=device), torch.tensor([0, 1], device=device), [1.0, 0.0])
    assert_close(torch.stack(parts), [[-1, math.inf], [1, 1], [0, math.inf]])


def test_a_confident_bfloat16_prediction_keeps_its_gradient(path, device):
    logits = torch.tensor([[10.0, 0, 0, 0]], dtype=torch.bfloat16, device=device, requires_grad=True)
    residual = ri.label_information(logits, torch.tensor([0], device=device), unit="nat").residual
    assert gradient(residual.sum(), logits)[0, 0].item() == pytest.approx(-3 * math.exp(-10), rel=0.01)


@pytest.mark.parametrize("row", [[0.5, 0.2, 0.1], [1.4, -0.4, 0]])
def test_a_soft_label_must_be_a_distribution(row, path, device):
    logits, target = torch.zeros(3, 3, device=device), torch.tensor([[1.0, 0, 0], row, [0, 0, 0]], device=device)
    if device.type == "cpu":
        with pytest.raises(ValueError, match=r"soft label at \[1\] is not a distribution"):
            ri.label_information(logits, target)
    else:
        assert ri.label_information(logits, target).predictive.isnan().tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("logits", "target", "options", "message"),
    [
        (torch.zeros(2, 3), torch.tensor([0, 3]), {}, r"Label 3 at target\[1\].*0\.\.2"),
        (torch.zeros(2, 30), torch.tensor([-1, 3]), {}, r"Label -1 at target\[0\].*0\.\.29"),
        (torch.zeros(2, 3), torch.tensor([0, 1, 2]), {}, r"labels of shape \(2,\).*got torch.int64 of shape \(3,\)"),
        (torch.zeros(2, 3), torch.tensor([0.0, 1]), {}, r"target.long\(\)"),
        (torch.zeros(2, 3), torch.eye(3).long()[:2], {}, r"target.float\(\)"),
        (torch.zeros(2, 5, 3), torch.zeros(2, 5).long(), {}, "Classes go on axis 1"),
        (torch.zeros(2, 3).long(), torch.tensor([0, 1]), {}, "floating point"),
        (torch.zeros(3, 3), torch.eye(3), {"ignore_index": 0}, "index labels only"),
        (torch.zeros(2, 3), torch.tensor([0, 1]), {"unit": "bits"}, "'bit' or 'nat'"),
        (torch.zeros(2, 3), torch.tensor([0, 1]), {"prior": [5, 3, 2]}, "sum of 10"),
        (torch.zeros(2, 3), torch.tensor([0, 1]), {"prior": [1.5, -0.5, 0]}, "minimum of -0.5"),
        (torch.zeros(2, 3), torch.tensor([0, 1]), {"prior": [0.5, math.nan, 0.5]}, "sum of nan"),
        (torch.zeros(2, 3), torch.tensor([0, 1]), {"prior": [0.5, 0.5]}, r"prior of shape \(3,\)"),
        (torch.zeros(2, 3), torch.tensor([0, 1]), {"prior": "empirical"}, "metric and the callback"),
        (torch.tensor([[0, -math.inf]]), torch.tensor([1]), {"prior": [1, 0]}, "Both the prior and the prediction"),
    ],
)
@pytest.mark.parametrize("path", ["plain", "fused"], indirect=True)
def test_errors_name_their_cause(logits, target, options, message, path):
    with pytest.raises(ValueError, match=message):
        ri.label_information(logits, target, **options)
