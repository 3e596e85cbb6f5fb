"""The audit beside cleanlab. Run `python -m benchmarks.detection --help`."""
