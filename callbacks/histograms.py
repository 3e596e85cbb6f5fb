"""Giving a histogram of an epoch's predictive information to the loggers that can show one."""

from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg

from rational_info.report.plots import plot_histogram

_BINS = 60


def log_histogram(logger: Any, name: str, bits: np.ndarray, step: int, count: int, is_new: bool, is_last: bool) -> None:
    """TensorBoard draws its own, for every pass. A picture costs far more: for passes 1, 2, 4, 8, ... and the last.

    Args:
        count: The number of this pass, counted from 1.
        is_new: False for a second call with the same pass, once it has turned out to be the last.
    """
    experiment: Any = getattr(logger, "experiment", None)
    was_due = count.bit_count() == 1
    is_due = was_due or is_last if is_new else not was_due
    if hasattr(experiment, "add_histogram"):  # TensorBoard
        if is_new and len(finite := bits[np.isfinite(bits)]):
            experiment.add_histogram(name, finite, step, bins=_BINS)
        if is_last:
            experiment.add_image(name + "_plot", _picture(bits), step, dataformats="HWC")
    elif is_due and hasattr(logger, "log_image"):  # Weights & Biases
        logger.log_image(key=name, images=[_picture(bits)], step=step)
    elif is_due and hasattr(experiment, "log_image"):
        if hasattr(logger, "run_id"):  # MLflow
            experiment.log_image(logger.run_id, _picture(bits), artifact_file=f"{name}/{step:09d}.png")
        else:  # Comet
            experiment.log_image(_picture(bits), name=name, step=step)


def _picture(bits: np.ndarray) -> np.ndarray:
    canvas = FigureCanvasAgg(plot_histogram(bits))
    canvas.draw()
    return np.array(canvas.buffer_rgba())[:, :, :3]
