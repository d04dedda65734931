"""The `alsolike` command: its arguments, and the commands that are not batch jobs."""

from alsolike.cli.command import main

__all__ = ["main"]
