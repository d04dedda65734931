"""Everything outside the process: Spark itself, sources, Delta tables, stored steps and MLflow."""
