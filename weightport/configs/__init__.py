"""The frameworks' config files, read as data and written as text."""
