"""Compiles the Triton kernels for one GPU architecture, without a GPU: `python compile_kernels.py 90`."""

import sys

import torch
import triton
from batches import labels_for, laid_out
from triton.backends.compiler import GPUTarget

import rational_info as ri
from rational_info.kernels import gpu, primitive
from rational_info.labels import losses


class AbsentDevice:
    """All of a driver that Triton consults in order to compile."""

    def __init__(self, capability):
        self.capability = capability

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)


def compile_instead_of_launching(capability):
    """From here on, the library's launches on CPU tensors add their compiled kernels to the list returned."""
    compiled = []
    triton.runtime.driver.set_active(AbsentDevice(capability))
    primitive._load = lambda _: gpu
    losses._FUSE_FROM_CPU = 0, 0
    gpu._launch = lambda kernel, programs, warps, tensors, floats, settings: compiled.append(
        kernel.warmup(*tensors, *floats, *settings, grid=(programs,), num_warps=warps, sanitize_overflow=False)
    )
    return compiled


if __name__ == "__main__":
    kernels = compile_instead_of_launching(int(sys.argv[1]))
    for layout, dtype, kind, options in [
        ("ten classes", torch.float32, "index", {}),
        ("long odd rows", torch.bfloat16, "index", {"reduction": "none"}),
        ("aligned rows", torch.float64, "soft", {"weight": torch.ones(64), "prior": torch.ones(64) / 64}),
        ("image", torch.float16, "index", {"label_smoothing": 0.1}),
    ]:
        logits = laid_out(layout, "cpu", dtype)
        ri.PredictiveInformationLoss(**options)(logits, labels_for(logits, kind)).sum().backward()
    parts = ri.label_information(logits.detach(), labels_for(logits, "index"))
    primitive.tally(torch.zeros(10, dtype=torch.float64), parts, labels_for(logits, "index"), 5, -100)
    for kernel in kernels:
        print(kernel.name, kernel.metadata.target.arch, len(kernel.asm["cubin"]))
