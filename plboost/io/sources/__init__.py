"""Open whatever holds the rows: frames, files, folders and tables."""

from plboost.io.sources.base import Source
from plboost.io.sources.opening import open_source, scan

__all__ = ["Source", "open_source", "scan"]
