"""From several models to one Recommender."""
