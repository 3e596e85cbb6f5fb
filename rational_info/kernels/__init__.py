"""The fused primitive: one autograd front over a CPU path, a Triton path and plain PyTorch."""
