"""What the fused paths promise beyond right values: memory, threads, compilation and the GPU's queue."""

import math
import os
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from batches import assert_close, gradient, labels_for, widened
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional as F

import rational_info as ri
from rational_info.kernels import cpu, primitive


@pytest.fixture
def cuda(device):
    if device.type != "cuda":
        pytest.skip("needs --device cuda")
    return device


def python(*arguments, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    return subprocess.run([sys.executable, *arguments], env=inherited | environment, capture_output=True, text=True)


@pytest.mark.parametrize("kind", ["index", "soft"])
def test_backward_keeps_only_the_inputs_and_a_few_numbers_per_row(kind, device):
    logits = torch.randn(1 << 18, 8, device=device, requires_grad=True)
    target, saved = labels_for(logits, kind), []
    for function in ri.label_information, ri.ResidualInformationLoss(label_smoothing=0.1):
        saved.clear()
        with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
            function(logits, target)
        assert (
            0
            < sum(tensor.numel() for tensor in saved if tensor is not logits and tensor is not target)
            <= 3 * len(logits)
        )


@pytest.mark.parametrize("shape", [(120_001, 3), (1_103, 1_001), (5, 7, 111, 113)])
@pytest.mark.parametrize("threads", ["PyTorch's", "own"])
def test_results_do_not_depend_on_threads(threads, shape, monkeypatch):
    if threads == "own":
        monkeypatch.setattr(cpu, "_on_torch_threads", None)
    logits = torch.randn(shape, requires_grad=True)
    target, before, results = labels_for(logits, "index"), torch.get_num_threads(), []
    try:
        for count in 1, 3:
            torch.set_num_threads(count)
            losses = ri.ResidualInformationLoss(reduction="none")(logits, target)
            results.append((losses, gradient(losses.sum(), logits)))
    finally:
        torch.set_num_threads(before)
    assert all(map(torch.equal, *results))
    wide = widened(logits)
    expected = F.cross_entropy(wide, target, reduction="none")
    assert_close(results[0][0], expected)
    assert_close(results[0][1], gradient(expected.sum(), wide))


@pytest.mark.parametrize(("dtype", "lowest"), [(torch.float32, -85), (torch.float64, -700)])
def test_the_cpu_kernels_own_exp_and_log_are_accurate_over_their_range(dtype, lowest):
    exponents = torch.linspace(lowest, 0, 100_000, dtype=dtype)
    logits = torch.stack([torch.zeros_like(exponents), exponents], 1).requires_grad_()
    probabilities = (exponents * 1.05).exp().clamp(max=0.5)  # down among the subnormal numbers
    prior, target = torch.stack([probabilities, 1 - probabilities], 1), torch.zeros(len(logits), dtype=torch.long)
    parts = ri.label_information(logits, target, prior, unit="nat")
    exp_error = gradient(parts.residual.sum(), logits)[:, 1] / exponents.double().sigmoid() - 1
    assert (exp_error.abs() < (3 - exponents / 2) * torch.finfo(dtype).eps).all()
    assert (parts.total / probabilities.double().log() + 1).abs().max() < 3 * torch.finfo(dtype).eps


@pytest.mark.parametrize("strides", [(2**30, 1), (1, 2**26)], ids=["rows", "classes"])
def test_offsets_beyond_32_bits(strides, path, device):
    # Only the pages that are written take up memory on the CPU.
    logits = torch.empty_strided((3, 34), strides, dtype=torch.bfloat16, device=device).normal_().requires_grad_()
    target, wide = torch.tensor([0, 17, 33], device=device), widened(logits)
    residual, expected = ri.label_information(logits, target, unit="nat").residual, F.cross_entropy(wide, target)
    assert_close(residual.mean(), expected)
    assert_close(gradient(residual.mean(), logits), gradient(expected, wide), 1e-2)


@pytest.mark.parametrize("shape", [(16_800, 128_256), (43_000, 50_257), (220_000_000, 10), (9, 19, 3_600, 3_600)])
def test_more_than_two_billion_logits(shape, cuda):
    logits = torch.randn(shape, dtype=torch.bfloat16, device=cuda, requires_grad=True)
    target = torch.randint(shape[1], shape[:1] + shape[2:], device=cuda)
    residual = ri.label_information(logits, target, unit="nat").residual
    last = logits[-1:].detach().float().requires_grad_()
    expected = F.cross_entropy(last, target[-1:], reduction="none")
    assert torch.allclose(residual[-1:], expected, atol=1e-4)
    assert torch.allclose(
        gradient(residual.sum(), logits)[-1:].float(), gradient(expected.sum(), last), rtol=1e-2, atol=1e-6
    )


def test_changing_the_logits_before_backward_is_noticed(device):
    logits = torch.randn(4, 3, device=device, requires_grad=True).clone()
    residual = ri.label_information(logits, torch.zeros(4, dtype=torch.long, device=device)).residual
    logits += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        residual.sum().backward()


@pytest.mark.parametrize("trace", [make_fx, lambda function: partial(torch.jit.trace, function, check_trace=False)])
@pytest.mark.filterwarnings("ignore")
def test_a_traced_graph_computes_and_does_not_replay(trace, device):
    first, second = torch.randn(2, 4, 3, device=device)
    target = torch.tensor([0, 1, 2, 0], device=device)
    graph = trace(lambda logits: ri.label_information(logits, target).predictive)(first)
    assert_close(graph(second), ri.label_information(second, target).predictive)


def test_other_devices_use_plain_pytorch():
    logits = torch.empty(4, 3, 5, device="meta", requires_grad=True)
    parts = ri.label_information(logits, torch.empty(4, 5, dtype=torch.long, device="meta"))
    assert gradient(parts.predictive.sum(), logits).shape == logits.shape


def test_a_gpu_without_working_triton_uses_plain_pytorch(monkeypatch):
    monkeypatch.setitem(sys.modules, "rational_info.kernels.gpu", None)
    with pytest.warns(UserWarning, match="uses plain PyTorch"):
        assert primitive._load.__wrapped__("gpu") is None


@pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
@pytest.mark.parametrize("capability", ["80", "90"])
def test_the_triton_kernels_compile(capability):
    result = python(Path(__file__).with_name("compile_kernels.py"), capability)
    assert result.returncode == 0, result.stderr
    kernels = [line.split() for line in result.stdout.splitlines()]
    assert {name for name, _, _ in kernels} == {"forward", "backward", "tally"}
    assert all(architecture == capability and int(size) > 0 for _, architecture, size in kernels)


FIRST_USE = """
import sys, torch, rational_info as ri
step = torch.compile(lambda x, y: ri.label_information(x, y).residual, fullgraph=True, backend="eager")
print(float(step(torch.zeros(1, 4), torch.tensor([0]))), ri.ResidualInformationLoss())
print([name for name in ("lightning", "matplotlib", "numba", "pandas", "torchmetrics") if name in sys.modules])
"""


def test_the_loss_needs_no_heavy_library_and_may_first_be_named_in_compiled_code():
    result = python("-c", FIRST_USE)
    assert result.stdout.split() == ["2.0", "ResidualInformationLoss()", "[]"], result.stderr


ON_GPU = """
import torch, rational_info as ri
print(float(ri.label_information(torch.zeros(1, 4).cuda(), torch.tensor([{}]).cuda()).residual))
"""


def test_a_gpu_machine_without_a_c_compiler(cuda, tmp_path):
    result = python("-c", ON_GPU.format(3), CC=str(tmp_path / "absent"), TRITON_CACHE_DIR=str(tmp_path))
    assert float(result.stdout) == pytest.approx(2)
    assert "uses plain PyTorch" in result.stderr


def test_a_label_out_of_range_is_a_device_side_assertion(cuda):
    result = python("-c", ON_GPU.format(4))
    assert result.returncode != 0
    assert "a label is out of bounds" in result.stderr


@pytest.mark.parametrize("kind", ["index", "soft"])
@pytest.mark.parametrize("shape", [(128, 10), (1 << 18, 10)])
def test_a_step_never_waits_and_can_be_captured(shape, kind, cuda):
    logits = torch.randn(shape, device=cuda, requires_grad=True)
    target, prior = labels_for(logits, kind), torch.randn(shape[1]).softmax(0)
    losses = [ri.ResidualInformationLoss(torch.rand(shape[1], device=cuda)), ri.PredictiveInformationLoss(prior)]
    metric, fresh = (ri.LabelInformationMetric(prior).to(cuda) for _ in range(2))

    def step(metric):
        metric.update(logits, target)
        return gradient(sum(loss(logits, target) for loss in losses), logits)

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(metric)
        torch.cuda.set_sync_debug_mode("error")
        try:
            step(metric)
            metric(logits, target)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    with torch.cuda.graph(graph, stream=stream):
        captured = step(metric)

    metric.reset()
    logits.data.normal_()
    graph.replay()
    assert torch.equal(captured, step(fresh))
    for name, value in fresh.compute().items():
        assert math.isclose(metric.compute()[name], value, rel_tol=1e-6)
