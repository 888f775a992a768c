"""A reader for each annotation format. Each gives a `Source`."""
