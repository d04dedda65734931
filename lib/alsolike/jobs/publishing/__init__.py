"""Replacing the public tables, and the guards that come before."""
