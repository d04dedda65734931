"""Counting the pairs of items that the same users had."""
