"""From files, tables and DataFrames to rows with the standard columns."""
