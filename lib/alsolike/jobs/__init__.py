"""One file a job: read, call the API, publish, track."""
