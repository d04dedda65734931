"""Starting Spark: settings, JARs and the environment of its workers."""
