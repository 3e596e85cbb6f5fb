"""Per-sample values over a run: the recorder, the record and its files."""
