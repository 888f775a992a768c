"""Pairs of real implementations of one function, on which `map` and `diff` are judged."""
