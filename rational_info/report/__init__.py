"""Pictures of label information."""

from rational_info.report.plots import plot_classes, plot_histogram, plot_map, plot_partition

__all__ = ["plot_classes", "plot_histogram", "plot_map", "plot_partition"]
