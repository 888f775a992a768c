"""Plain, frozen values that every other package shares."""
