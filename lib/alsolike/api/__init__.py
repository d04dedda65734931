"""The Python API: DataFrames in and out, on the caller's Spark session. It writes and tracks nothing."""
