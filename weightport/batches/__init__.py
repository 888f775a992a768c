"""Augmentation and loading."""
