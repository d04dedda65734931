"""Optuna proposes each trial's settings. It is slow to import, so only a search imports this file."""

from typing import Any

import optuna

from alsolike.models.space import Range, SearchSpace


def propose(trials: list[dict[str, Any]], space: SearchSpace, seed: int) -> dict[str, Any]:
    """Depends only on the trials so far, so a resumed search continues as an uninterrupted one would."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    distributions = {name: _distribution(choices) for name, choices in space.items()}
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed + len(trials)))
    for trial in trials:
        value = trial["value"] or 0.0  # steers the search away from settings that were refused
        study.add_trial(optuna.create_trial(params=trial["draws"], distributions=distributions, value=value))
    return dict(study.ask(distributions).params)


def _distribution(choices: Range | list[object]) -> Any:
    if not isinstance(choices, Range):
        return optuna.distributions.CategoricalDistribution(range(len(choices)))
    low, high = choices.numbers
    if isinstance(low, int) and isinstance(high, int):
        return optuna.distributions.IntDistribution(low, high, log=choices.log)
    return optuna.distributions.FloatDistribution(low, high, log=choices.log)
