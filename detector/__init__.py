"""Detectors that compute as their conventions say: a body, a neck and a head. Start at `network`."""
