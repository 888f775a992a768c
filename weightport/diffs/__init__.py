"""Pairs the tensors of any two checkpoints by their values. `pairing.py` lists the steps."""
