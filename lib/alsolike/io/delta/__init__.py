"""The public Delta tables: commits, history and vacuum."""
