"""Runs Python functions over packed values on Spark's executors. Knows nothing of recommendations."""
