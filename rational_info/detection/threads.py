"""Work spread over PyTorch's number of threads."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

_POOLS = ThreadpoolController()


def one_blas_thread() -> Any:
    """A context for small products, where waking BLAS's threads costs more than they save."""
    return _POOLS.limit(limits=1, user_api="blas")


def in_threads(function: Callable[[Any], Any], parts: Iterable[Any]) -> list[Any]:
    if len(parts := list(parts)) < 2:
        return list(map(function, parts))
    with one_blas_thread(), ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(function, parts))
