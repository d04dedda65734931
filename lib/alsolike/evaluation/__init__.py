"""Offline evaluation: folds, model comparison, tuning and the report."""
