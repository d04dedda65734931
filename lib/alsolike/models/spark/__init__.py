"""The solvers that are Spark's own. A model imports one only when it is used."""
