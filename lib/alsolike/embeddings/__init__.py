"""What item vectors are used for: neighbours, search, groups and missing values."""
