"""Recommendations from an event log, as Spark batch jobs."""
