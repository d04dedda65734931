"""What each job does: read, call, write, track."""
