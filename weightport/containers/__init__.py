"""Readers and writers of checkpoint file formats: bytes to named tensors, and back."""
