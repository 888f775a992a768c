"""Checks on weights alone."""
