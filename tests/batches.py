"""Random batches in the layouts that users bring, and their partition by Theorem 1 in float64."""

import torch
from torch.distributions import Bernoulli
from torch.nn import functional as F

import rational_info as ri

# Between them, these reach every tiling of the GPU kernels and both lane orders of the CPU's.
LAYOUTS = {
    "two classes": lambda: torch.randn(37, 2),
    "ten classes": lambda: torch.randn(131, 10),
    "aligned rows": lambda: torch.randn(19, 64),
    "odd rows": lambda: torch.randn(9, 101),
    "rising rows": lambda: torch.randn(2, 33_000) + torch.linspace(0, 3, 33_000),  # each tile brings a new top logit
    "middling rows": lambda: torch.randn(3, 3001) + torch.linspace(0, 3, 3001),
    "long odd rows": lambda: torch.randn(3, 9001),
    "one sample": lambda: torch.randn(1, 10),
    "image": lambda: torch.randn(2, 5, 8, 6),
    "odd image": lambda: torch.randn(3, 21, 5, 7),
    "channels last": lambda: torch.randn(2, 5, 4, 21).permute(0, 3, 1, 2),
    "cropped image": lambda: torch.randn(2, 5, 9, 9)[:, :, 1:-1, ::2],
    "volume": lambda: torch.randn(2, 3, 2, 1, 3),
    "shifted tokens": lambda: torch.randn(3, 6, 101)[:, :-1].transpose(1, 2),
    "transposed": lambda: torch.randn(10, 131).T,
    "sliced classes": lambda: torch.randn(9, 205)[:, 3::2],
    "expanded": lambda: torch.randn(1, 10).expand(7, 10),
}


def laid_out(name, device, dtype=torch.float32):
    """Logits with the layout's own strides, which `.to()` would not keep."""
    logits = LAYOUTS[name]()
    storage = torch.tensor([]).set_(logits.untyped_storage()).mul(3).to(device, dtype)
    return storage.as_strided(logits.shape, logits.stride(), logits.storage_offset()).requires_grad_()


def labels_for(logits, kind):
    """Index labels with some ignored, or soft labels with some exact zeros."""
    if kind == "soft":
        scores = torch.randn(logits.shape)
        scores[scores < scores.median(1, keepdim=True).values] = -torch.inf
        return scores.softmax(1).to(logits.device)
    labels = torch.randint(logits.shape[1], logits.shape[:1] + logits.shape[2:])
    labels.view(-1)[1::5] = -100
    return labels.to(logits.device)


def widened(tensor):
    return tensor.detach().double().requires_grad_(tensor.requires_grad) if tensor.is_floating_point() else tensor


def theorem_parts(logits, target, prior=None):
    classes = logits.shape[1]
    prediction = logits.double().softmax(1).movedim(1, -1)
    soft = target.is_floating_point()
    view = (target.movedim(1, -1) if soft else F.one_hot(target.clamp(min=0), classes)).double()
    if prior is None:
        prior = torch.ones(classes, device=logits.device, dtype=torch.float64) / classes
    prior = prior.double() if prior.ndim == 1 else prior.double().movedim(1, -1)
    parts = [ri.information(view, *beliefs) for beliefs in [(prediction, prior), (view, prediction), (view, prior)]]
    return parts if soft else [part * (target != -100) for part in parts]


def tag_parts(logits, target, prior):
    """The parts of yes-or-no labels. `prior` broadcasts against the logits."""
    yes, prior = target.double().clamp(min=0), torch.as_tensor(prior, dtype=torch.float64, device=logits.device)
    view, initial = (torch.stack([1 - p, p], -1) for p in (yes, prior.expand(logits.shape)))
    updated = Bernoulli(logits=logits.double())
    pairs = [(updated, initial), (view, updated), (view, initial)]
    return [ri.information(view, *pair) * (target != -100) for pair in pairs]


def assert_tag_figures(result, logits, target, prior, reduction):
    kept = target != -100
    others = [0, *range(2, target.ndim)]
    frequencies = (target * kept).double().sum(others, keepdim=True) / kept.sum(others, keepdim=True)
    if isinstance(prior, list) or getattr(prior, "shape", None) == target.shape[1:2] != ():
        prior = torch.as_tensor(prior, dtype=torch.float64).view(frequencies.shape)
    prior = frequencies if isinstance(prior, str) else 0.5 if prior is None else prior
    parts = [part[kept] for part in tag_parts(logits.detach(), target, prior)]
    for name, part in zip(ri.LabelInformation._fields, parts, strict=True):
        assert_close(result[name], part if reduction == "none" else part.mean())
    assert_close(result["negative_fraction"], (parts[0] < 0).double().mean())
    assert_close(result["baseline"], tag_parts(frequencies.logit().expand(target.shape), target, prior)[0][kept].mean())
    if reduction == "none":
        assert result["position"].tolist() == kept.flatten().nonzero()[:, 0].tolist()


def gradient(output, logits, upstream=None):
    return torch.autograd.grad(output, logits, None if upstream is None else upstream.to(output.dtype))[0]


def assert_close(actual, expected, tolerance=2e-5):
    expected = torch.as_tensor(expected, dtype=torch.float64, device=actual.device)
    torch.testing.assert_close(actual.double(), expected, rtol=tolerance, atol=tolerance)
