"""Write a query's rows so that a reader sees the old output or the whole new one."""

from plboost.io.publish.base import Destination, Outcome
from plboost.io.publish.change import Mode
from plboost.io.publish.opening import OutputFormat, name_of, open_destination

__all__ = ["Destination", "Mode", "Outcome", "OutputFormat", "name_of", "open_destination"]
