"""The solvers that need pyspark. A model imports one only when it is used."""
