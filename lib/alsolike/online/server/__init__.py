"""The HTTP application behind `alsolike serve`."""
