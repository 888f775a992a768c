"""Helpers for the format readers: text, CSV, finding images and splits, and collecting objects."""
