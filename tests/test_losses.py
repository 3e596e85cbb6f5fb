import copy
import itertools
import math
import pickle

import pytest
import torch
from batches import assert_close, gradient, labels_for, laid_out, widened
from torch import nn
from torch.nn import functional as F

import rational_info as ri

REDUCTIONS = ["mean", "sum", "none"]
LOSSES = [ri.ResidualInformationLoss, ri.PredictiveInformationLoss]


def options_for(logits, weighted, smoothing, reduction):
    weight = torch.rand(logits.shape[1], device=logits.device) + 0.1 if weighted else None
    options = {"label_smoothing": smoothing, "reduction": reduction}
    return options | {"weight": weight}, options | {"weight": weight.double() if weighted else None}


@pytest.mark.parametrize("kind", ["index", "soft"])
@pytest.mark.parametrize(("weighted", "smoothing"), list(itertools.product([False, True], [0.0, 0.2])))
@pytest.mark.parametrize("layout", ["ten classes", "odd rows", "long odd rows", "image"])
def test_residual_loss_is_cross_entropy(layout, weighted, smoothing, kind, path, device):
    logits = laid_out(layout, device)
    target, wide = labels_for(logits, kind), widened(logits)
    for reduction in REDUCTIONS:
        options, wide_options = options_for(logits, weighted, smoothing, reduction)
        loss = ri.ResidualInformationLoss(**options)(logits, target)
        expected = F.cross_entropy(wide, widened(target), **wide_options)
        assert_close(loss, expected)
        upstream = torch.randn_like(expected)
        assert_close(gradient(loss, logits, upstream), gradient(expected, wide, upstream))


@pytest.mark.parametrize("kind", ["index", "soft"])
@pytest.mark.parametrize("smoothing", [0.0, 0.1, 1.0])
def test_agreement_in_float64(smoothing, kind, path, device):
    logits = laid_out("ten classes", device, torch.float64)
    target = labels_for(logits, kind)
    target = 3 * target.double() if kind == "soft" else target  # PyTorch takes soft labels as they come
    _, options = options_for(logits, True, smoothing, "mean")
    loss, expected = ri.ResidualInformationLoss(**options)(logits, target), F.cross_entropy(logits, target, **options)
    assert_close(loss, expected, 1e-13)
    assert_close(gradient(loss, logits), gradient(expected, logits), 1e-13)


@pytest.mark.parametrize("kind", ["index", "soft"])
@pytest.mark.parametrize(("weighted", "smoothing"), [(False, 0.0), (True, 0.0), (True, 0.2)])
@pytest.mark.parametrize("uniform", [True, False])
def test_predictive_loss_is_cross_entropy_less_the_priors(uniform, weighted, smoothing, kind, path, device):
    logits = laid_out("ten classes", device)
    target, wide = labels_for(logits, kind), widened(logits)
    scores = torch.zeros(10, device=device) if uniform else torch.randn(10, device=device)
    for reduction in REDUCTIONS:
        options, wide_options = options_for(logits, weighted, smoothing, reduction)
        loss = ri.PredictiveInformationLoss(None if uniform else scores.softmax(0), **options)(logits, target)
        model, prior = (
            F.cross_entropy(x, widened(target), **wide_options) for x in (wide, scores.double().expand_as(wide))
        )
        assert_close(loss, model - prior, 1e-4)
        assert_close(gradient(loss.sum(), logits), gradient(model.sum(), wide))


@pytest.mark.parametrize("make", LOSSES)
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_every_target_ignored(make, smoothing, path, device):
    logits, target = torch.randn(3, 4, device=device, requires_grad=True), torch.full((3,), -100, device=device)
    mean, total = (make(reduction=name, label_smoothing=smoothing)(logits, target) for name in ("mean", "sum"))
    assert mean.isnan()
    assert total == 0
    assert not gradient(mean, logits).any()
    assert not gradient(total, logits).any()


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("ignored", [99, 0, 2**40])
def test_any_ignore_index(ignored, reduction, path, device):
    logits, target = torch.randn(4, 5, device=device), torch.tensor([4, ignored, 1, 2], device=device)
    loss = ri.ResidualInformationLoss(ignore_index=ignored, reduction=reduction)(logits, target)
    assert_close(loss, F.cross_entropy(logits, torch.tensor([4, -100, 1, 2], device=device), reduction=reduction))


@pytest.mark.parametrize("target", [torch.tensor([1]), torch.tensor([[0, 0.5, 0.5]])])
def test_masked_classes_count_only_where_the_label_puts_weight(target, path, device):
    logits, target = torch.tensor([[-math.inf, 0, 0]], device=device, requires_grad=True), target.to(device)
    loss = ri.ResidualInformationLoss()(logits, target)
    assert_close(loss, math.log(2))
    assert gradient(loss, logits).isfinite().all()
    assert ri.ResidualInformationLoss(label_smoothing=0.1)(logits, target) == math.inf
    unweighted_mask = ri.ResidualInformationLoss(torch.tensor([0.0, 1, 1], device=device), label_smoothing=0.3)
    assert_close(unweighted_mask(logits, target), 0.9 * math.log(2))


def test_half_precision_gives_float32(path, device):
    logits = torch.zeros(4, 16, 8192, dtype=torch.float16, device=device)
    loss = ri.ResidualInformationLoss()(logits, torch.zeros(4, 8192, dtype=torch.long, device=device))
    assert loss.dtype == torch.float32
    assert_close(loss, math.log(16))


def test_a_lone_sample(path, device):
    logits, target = torch.randn(5, device=device), torch.tensor(2, device=device)
    assert_close(ri.ResidualInformationLoss(reduction="none")(logits, target), -logits.log_softmax(0)[2])


def test_the_loss_may_be_scaled_in_place(path, device):
    logits = laid_out("ten classes", device)
    target = labels_for(logits, "index")
    for reduction in REDUCTIONS:
        loss = ri.ResidualInformationLoss(reduction=reduction)(logits, target)
        loss /= 4
        expected = F.cross_entropy(logits, target, reduction=reduction) / 4
        assert_close(gradient(loss.sum(), logits), gradient(expected.sum(), logits))


@pytest.mark.parametrize("weight", [None, torch.ones(3)])
def test_checkpoints_of_cross_entropy_load(weight):
    saved = nn.CrossEntropyLoss(weight).state_dict()
    for loss in ri.ResidualInformationLoss(weight), ri.PredictiveInformationLoss([0.5, 0.3, 0.2], weight):
        assert loss.state_dict().keys() == saved.keys()
        loss.load_state_dict(saved)


def test_the_prior_survives_casts_and_copies(device):
    logits, target = torch.zeros(1, 3, device=device), torch.tensor([1], device=device)
    loss = ri.PredictiveInformationLoss([0.5, 0.3, 0.2]).to(device, torch.bfloat16)
    for same in loss, copy.deepcopy(loss), pickle.loads(pickle.dumps(loss)):
        assert_close(same(logits, target), math.log(0.3 * 3), 1e-6)


def test_autocast(path, device):
    layer, inputs = nn.Linear(6, 40).to(device), torch.randn(8, 6, device=device)
    target = torch.arange(8, device=device)
    with torch.autocast(device.type, torch.bfloat16):
        loss, expected = ri.ResidualInformationLoss()(layer(inputs), target), F.cross_entropy(layer(inputs), target)
    assert loss.dtype == torch.float32
    assert_close(loss, expected, 1e-2)
    assert_close(gradient(loss, layer.weight), gradient(expected, layer.weight), 1e-2)


def objectives(classes):
    prior = torch.linspace(1, 2, classes).softmax(0)
    return [
        ri.ResidualInformationLoss(),
        ri.PredictiveInformationLoss(prior, label_smoothing=0.1),
        lambda logits, target: ri.label_information(logits, target).predictive.sum(),
        lambda logits, target: ri.label_information(logits, target, prior).predictive.sum(),
    ]


@pytest.mark.parametrize("kind", ["index", "soft"])
def test_compiles_to_one_graph(kind, device):
    logits = torch.randn(600, 40, device=device, requires_grad=True)
    target, functions = labels_for(logits, kind), objectives(40)

    def step(logits):
        return torch.stack([function(logits, target) for function in functions])

    compiled, eager = torch.compile(step, fullgraph=True, backend="aot_eager")(logits), step(logits)
    assert_close(compiled, eager)
    assert_close(gradient(compiled.sum(), logits), gradient(eager.sum(), logits))


@pytest.mark.parametrize("kind", ["index", "soft"])
def test_per_sample_gradients_with_torch_func(kind, path, device):
    logits = torch.randn(3, 5, 4, device=device)
    target = labels_for(logits.flatten(0, 1), kind).unflatten(0, (3, 5))
    for function in objectives(4):
        found = torch.func.vmap(torch.func.grad(function))(logits, target)
        for index, batch in enumerate(logits.clone().requires_grad_()):
            assert_close(found[index], gradient(function(batch, target[index]), batch))


@pytest.mark.parametrize("kind", ["index", "soft"])
def test_double_backward(kind, path, device):
    logits = laid_out("ten classes", device, torch.float64)
    target, weight = widened(labels_for(logits, kind)), torch.rand(10, dtype=torch.float64, device=device)

    def penalty_gradient(loss):
        (first,) = torch.autograd.grad(loss(logits, target) ** 2, logits, create_graph=True)
        return gradient(first.square().sum(), logits)

    losses = (make(weight, label_smoothing=0.1) for make in (ri.ResidualInformationLoss, nn.CrossEntropyLoss))
    assert_close(*map(penalty_gradient, losses), 1e-12)


def test_a_hook_on_the_logits_fires_once_under_create_graph(path, device):
    logits = laid_out("ten classes", device)
    target, reversed_logits = labels_for(logits, "index"), logits * 1
    reversed_logits.register_hook(torch.neg)
    (found,) = torch.autograd.grad(ri.ResidualInformationLoss()(reversed_logits, target), logits, create_graph=True)
    assert_close(found, -gradient(F.cross_entropy(logits, target), logits))


def test_a_label_that_prior_and_prediction_both_rule_out():
    loss, logits = ri.PredictiveInformationLoss([0.5, 0.5, 0]), torch.tensor([[0, 0, -math.inf]] * 2)
    assert loss(logits, torch.tensor([-100, -100])).isnan()
    with pytest.raises(ValueError, match=r"rule out the label at \[1\]"):
        loss(logits, torch.tensor([0, 2]))


@pytest.mark.parametrize("kind", ["index", "soft"])
def test_observers_can_reuse_the_normalizer(kind, path, device):
    logits = laid_out("image", device)
    target, loss = labels_for(logits, kind), ri.ResidualInformationLoss(torch.rand(5, device=device))
    unobserved, seen = loss(logits, target), []
    handle = loss.register_observer(lambda x, y, known: seen.append(ri.label_information(x, y, normalizer=known)))
    assert torch.equal(loss(logits, target), unobserved)
    handle.remove()
    loss(logits, target)
    (parts,) = seen
    assert_close(torch.stack(parts), torch.stack(ri.label_information(logits, target)))


@pytest.mark.parametrize("rows", [2, 20_000])
@pytest.mark.parametrize("error", [ValueError, IndexError])
def test_a_label_out_of_range(rows, error):
    with pytest.raises(error, match=r"Label 7 at target\[0\].*0\.\.2"):
        ri.ResidualInformationLoss()(torch.zeros(rows, 3), torch.full((rows,), 7))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reduction": "avg"}, "reduction"),
        ({"label_smoothing": 2}, "between 0 and 1"),
        ({"weight": torch.ones(2)}, "3 classes"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        ri.ResidualInformationLoss(**options)(torch.zeros(1, 3), torch.tensor([0]))
