"""Sources, Delta tables, artifacts and MLflow."""
