"""The imports for writing your own model. See "Adding a model" in docs/architecture.md."""

from alsolike.dataset.block import Block
from alsolike.dataset.log import Log
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix
from alsolike.models.base import Model
from alsolike.scoring.factors import Factors
from alsolike.scoring.goal import Goal
from alsolike.scoring.lists import CommonList, OwnList
from alsolike.scoring.neighbours import Neighbours
from alsolike.scoring.segments import ItemGroups, UserSegments

__all__ = [
    "Array",
    "Block",
    "CommonList",
    "CsrMatrix",
    "Factors",
    "Goal",
    "ItemGroups",
    "Log",
    "Model",
    "Neighbours",
    "OwnList",
    "UserSegments",
]
