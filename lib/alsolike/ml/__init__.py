"""Every model as a pyspark.ml Estimator."""

from alsolike.ml.als import ALS, ALSModel
from alsolike.ml.estimator import Recommender, RecommenderModel
from alsolike.ml.evaluator import TopKEvaluator

__all__ = ["ALS", "ALSModel", "Recommender", "RecommenderModel", "TopKEvaluator"]
