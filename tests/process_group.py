"""How a test's rank ends."""

import gc

import torch.distributed as dist


def leave_the_group():
    """Gloo's threads abort a Python that is exiting if they still have a tensor to free, and only freeing the group
    stops them. So whatever else holds it, such as a `DistributedDataParallel` in a cycle, must go first.
    """
    if dist.is_initialized():
        gc.collect()
        dist.destroy_process_group()
