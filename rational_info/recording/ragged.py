"""Tables in which each sample has a run of rows, one for each of its places."""

import numpy as np

Table = dict[str, np.ndarray]


def starts_of(counts: np.ndarray) -> np.ndarray:
    """Each sample's first row, and then the number of rows."""
    return np.append(0, counts.cumsum(dtype=np.int64))


def rows_of(counts: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """The rows of these samples, in their order."""
    starts = starts_of(counts[samples])
    return np.repeat(starts_of(counts)[samples] - starts[:-1], counts[samples]) + np.arange(starts[-1])


def owners(counts: np.ndarray) -> np.ndarray:
    """Each row's sample."""
    return np.repeat(np.arange(len(counts)), counts)


def ranks_within(samples: np.ndarray) -> np.ndarray:
    """How many rows of the same sample come before each, given each row's sample in ascending order."""
    counts = np.bincount(samples)
    return np.arange(len(samples)) - np.repeat(starts_of(counts)[:-1], counts)


def take(table: Table, rows: np.ndarray | slice) -> Table:
    return {name: column[rows] if isinstance(rows, slice) else column.take(rows, 0) for name, column in table.items()}


def concatenate(tables: list[Table]) -> Table:
    """The columns that all have."""
    names = [name for name in tables[0] if all(name in table for table in tables)]
    return {name: np.concatenate([table[name] for table in tables]) for name in names}
