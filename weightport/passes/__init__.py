"""Arithmetic on checkpoints, in float64."""
