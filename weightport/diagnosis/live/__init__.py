"""Compares two live modules of any kind, layer by layer. `weightport.compare` is built on it."""
