"""Lists for one user at a time, from what a run published. It needs no Java and does not import pyspark."""

from alsolike.online.answers import Answer, Row
from alsolike.online.model import OnlineModel, load

__all__ = ["Answer", "OnlineModel", "Row", "load"]
