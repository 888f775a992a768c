"""Mapping tables: all that weightport knows of each framework's names."""
