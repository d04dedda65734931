"""The databases that `export` copies lists to, one a file."""
