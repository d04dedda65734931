"""The hyperparameter search of `tune`. Optuna proposes each trial's settings."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Annotated, Any

from pydantic import Field

from alsolike.errors import input_error_in
from alsolike.models.space import Range, SearchSpace
from alsolike.settings import Duration, Settings, format_duration

logger = logging.getLogger(__name__)

Trial = dict[str, Any]
"""changes: config keys and their values; draws: the same as Optuna sees them; value, or None if the
settings were refused; seconds."""


class Tuning(Settings):
    trials: int = Field(30, ge=1, le=100_000)
    """The number of trials, including those of an earlier, interrupted search."""
    time: Duration | None = None
    """No trial starts once the trials together have taken this long."""
    folds: int = Field(2, ge=1, le=100)
    """The number of horizons on which each trial is scored. One more, the last, is held out for the report."""
    space: dict[str, Range | Annotated[list[object], Field(min_length=1)]] = {}
    """The config keys to tune, each with a list of choices or `{low, high, log}`. Defaults to the model's own."""
    seed: int = Field(0, ge=0, lt=2**31)
    """The random seed of the search."""
    write_to: str = "tuned.yaml"
    """The local file to which the best config is written."""


def search(
    settings: Tuning, space: SearchSpace, earlier: Sequence[Trial], score: Callable[[dict[str, Any]], float]
) -> Iterator[Trial]:
    """Yields the trials that follow `earlier`. The very first trial is the unchanged config."""
    from alsolike.evaluation.proposals import propose

    if trials := list(earlier):
        logger.info("Resuming after %d trials", len(trials))
    time_limit = (settings.time or timedelta.max).total_seconds()
    while len(trials) < settings.trials and sum(trial["seconds"] for trial in trials) < time_limit:
        start, draws = time.perf_counter(), propose(trials[1:], space, settings.seed) if trials else {}
        changes = {name: value_of(space[name], draw) for name, draw in draws.items()}
        try:
            value = score(changes)
        except Exception as error:
            if not trials or not (refusal := input_error_in(error)):
                raise
            value = None
            logger.warning("These settings cannot be used: %s", refusal)
        trials.append({"draws": draws, "changes": changes, "value": value, "seconds": time.perf_counter() - start})
        yield trials[-1]


def value_of(choices: Range | list[object], draw: Any) -> Any:
    """The config value for Optuna's draw, rounded to about three digits so that the config is readable."""
    if not isinstance(choices, Range):
        return choices[draw]
    if not isinstance(choices.low, timedelta):
        return draw if isinstance(draw, int) else float(f"{draw:.3g}")
    unit = next(unit for unit in (86_400, 3_600, 60, 1) if draw >= 10 * unit or unit == 1)
    return format_duration(timedelta(seconds=round(draw / unit) * unit))
