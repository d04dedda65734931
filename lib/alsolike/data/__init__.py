"""From a DataFrame of events to the Log that every model reads."""
