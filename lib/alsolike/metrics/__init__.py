"""Ground truth, and metrics of lists against it."""
