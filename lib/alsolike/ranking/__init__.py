"""Combining models: candidates, features, the blend, rankers, `auto` and the fallback chain."""
