"""Judging lists by what happened next."""
