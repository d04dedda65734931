from pydantic import TypeAdapter

from alsolike.carousels.lists import carousel_lists
from alsolike.carousels.presets import Carousels
from helpers import goal_of, unpacked


def plan_of(related, log, goal, k):
    ((name, carousel),) = TypeAdapter(Carousels).validate_python(related).items()
    return carousel.plan(name, log, goal, k)


def carousel(log, related, k=3, goal=None):
    goal = goal or goal_of(log, targets=["buy"])
    return unpacked(carousel_lists(plan_of(related, log, goal, k), log, goal), log)
