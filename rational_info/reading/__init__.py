"""Files of predictions as people save them: file -> `Table` -> the role of each column -> `Source`."""

from rational_info.reading.options import Options
from rational_info.reading.source import Source, read_source

__all__ = ["Options", "Source", "read_source"]
