"""A module with a FRAMEWORK for each kind of config, imported when a table names it, and their helpers."""
