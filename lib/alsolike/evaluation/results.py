"""The outcome of one fold, and the baselines and reference vectors that it is measured with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from alsolike import clock
from alsolike.carousels.evaluation import CarouselResult
from alsolike.dataset.confidence import Confidence
from alsolike.dataset.log import Log
from alsolike.engine.shards import Shards
from alsolike.errors import InputError
from alsolike.evaluation.comparison import Fit
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import moved
from alsolike.metrics.ground_truth import HeldOutUsers
from alsolike.metrics.measures import Measurements, Metric
from alsolike.metrics.verdicts import BASELINE
from alsolike.models.als import Als
from alsolike.models.base import Model
from alsolike.models.popular import Popular
from alsolike.ranking.baselines import baselines, fit_baselines
from alsolike.scoring.goal import Goal
from alsolike.scoring.scorer import Scorer
from alsolike.scoring.scorer_chain import ScorerChain
from alsolike.settings import format_duration

_REFERENCE = Als(rank=32, iterations=5, regularisation=0.05, confidence=Confidence(half_life=None))


@dataclass(frozen=True)
class FoldResult:
    past: Log
    goal: Goal
    held_out: Shards[HeldOutUsers]
    measured: Measurements
    carousels: Sequence[CarouselResult] = ()
    importance: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """By model and feature."""

    @property
    def carousel_metrics(self) -> list[Metric]:
        return [row for carousel in self.carousels for row in carousel.all_metrics]


def baseline_fits(past: Log, goal: Goal, taken: Mapping[str, Model | None]) -> dict[str, Fit]:
    """The baselines by label, except any that `taken` already holds. None in `taken` is an unknown model."""
    popular = Popular().label
    last_log: Log | None = None
    known: dict[str, Scorer] = {}

    def fit(model: Model, log: Log, goal: Goal) -> ScorerChain:
        """`popular` ends several baselines' chains, and is fitted once for each fold."""
        nonlocal last_log, known
        if log is not last_log:
            last_log, known = log, {}
        scorers = fit_baselines([model], log, goal, known)[model.label]
        if popular in scorers:
            known = {popular: scorers[popular]}
        return ScorerChain(log.catalogue.ids, scorers)

    wanted = (model for model in baselines(past, goal) if taken.get(model.label) != model)
    return {model.label + BASELINE * (model.label in taken): partial(fit, model) for model in wanted}


def check_truth(measured: Measurements, past: Log, goal: Goal) -> None:
    if not measured.metrics:
        raise InputError(
            f"No user has a {' or '.join(goal.targets)} to find in the {format_duration(goal.horizon)} after "
            f"{clock.show(past.summary.as_of)}. Check `target` and `repeats`, or lengthen `horizon`."
        )


def reference_vectors(past: Log, goal: Goal) -> Array:
    size = 4 * _REFERENCE.rank * max(past.item_count, past.summary.users)
    goal.limits.check_model_size("The reference embedding", size, "Set `evaluation.fit_vectors: false`")
    factors = past.apply(lambda log: _REFERENCE.fit(log, goal))
    return moved(factors.vectors, factors.items, past.item_count)
