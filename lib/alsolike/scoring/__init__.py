"""From a fitted model and a block of users to their lists."""
