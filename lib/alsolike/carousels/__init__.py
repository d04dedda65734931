"""Lists beside an item, and their evaluation."""
