"""The log: events, ids, attributes, signals and confidence."""
