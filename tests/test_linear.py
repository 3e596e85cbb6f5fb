import pytest
import torch
from batches import assert_close, widened
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode

import rational_info as ri
from rational_info.kernels import linear


@pytest.fixture(autouse=True)
def _small_slices(monkeypatch):
    monkeypatch.setattr(linear, "_SMALLEST_SLICE", 1)


def head(device, dtype=torch.float32, tokens=(2, 70), classes=301):
    hidden, weight, bias = torch.randn(*tokens, 16), torch.randn(classes, 16) / 4, torch.randn(classes)
    target = torch.randint(classes, tokens, device=device)
    return [tensor.to(device, dtype).requires_grad_() for tensor in (hidden, weight, bias)], target


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.1), (torch.float64, 1e-10)])
@pytest.mark.parametrize("ignore_index", [-100, 200])
def test_it_equals_a_linear_layer_and_cross_entropy(ignore_index, dtype, tolerance, path, device):
    inputs, target = head(device, dtype)
    target[:, ::4] = ignore_index
    wide, prior = (
        [widened(tensor) for tensor in inputs],
        torch.randn(301, dtype=torch.float64, device=device).softmax(0),
    )
    parts = ri.linear_label_information(*inputs[:2], target, inputs[2], prior, ignore_index, "nat")
    residual = F.cross_entropy(F.linear(*wide).transpose(1, 2), target, ignore_index=ignore_index, reduction="none")
    total = -prior.log()[target.clamp(min=0)] * (target != ignore_index)
    assert_close(torch.stack(parts), torch.stack([total - residual, residual, total]), tolerance)

    upstream = torch.randn_like(parts.predictive)
    found = torch.autograd.grad(parts.predictive, inputs, upstream)
    for actual, expected in zip(found, torch.autograd.grad(residual, wide, -upstream.double()), strict=True):
        assert actual.dtype == dtype
        assert_close(actual, expected, tolerance)


def test_a_frozen_head_without_bias_under_autocast(path, device):
    (hidden, weight, _), target = head(device)
    with torch.autocast(device.type, torch.bfloat16):
        loss = ri.linear_label_information(hidden, weight.detach(), target, unit="nat").residual.sum()
        expected = F.cross_entropy(F.linear(hidden, weight).transpose(1, 2).float(), target, reduction="sum")
    assert_close(loss, expected, 1e-3)
    assert_close(*(torch.autograd.grad(value, hidden)[0] for value in (loss, expected)), 0.02)


@pytest.mark.parametrize("path", ["plain", "fused"], indirect=True)
def test_the_logits_never_exist_at_once(path, device):
    sizes = []

    class Sizes(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    (hidden, weight, bias), target = head(device, tokens=(1024,), classes=1024)
    with Sizes():
        ri.linear_label_information(hidden, weight, target, bias).residual.sum().backward()
    assert max(sizes) <= 1024 * 1024 / 4


def test_it_compiles(device):
    (hidden, weight, bias), target = head(device)
    compiled = torch.compile(ri.linear_label_information, fullgraph=True, backend="aot_eager")
    losses = [
        function(hidden, weight, target, bias).residual.sum() for function in (compiled, ri.linear_label_information)
    ]
    assert_close(*losses)
    assert_close(*(torch.autograd.grad(loss, weight)[0] for loss in losses), 1e-4)


def test_errors_name_their_cause():
    (hidden, weight, _), target = head("cpu")
    with pytest.raises(ValueError, match=r"weight \(classes, H\).*\(16, 301\)"):
        ri.linear_label_information(hidden, weight.T, target)
    with pytest.raises(ValueError, match=r"labels of shape \(2, 70\)"):
        ri.linear_label_information(hidden, weight, target[:, 1:])
    target[1, 69] = 301
    with pytest.raises(ValueError, match=r"Label 301 at target\[1, 69\].*0\.\.300"):
        ri.linear_label_information(hidden, weight, target)
