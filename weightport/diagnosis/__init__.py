"""Checks that run the network, and repair."""
