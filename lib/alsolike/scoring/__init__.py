"""From a fitted model and a block of users to their lists."""

# Decoding a stored or shared model needs every scorer to be registered.
from alsolike.scoring import factors, lists, neighbours, recommender

__all__ = ["factors", "lists", "neighbours", "recommender"]
