"""Dataset readers and the rules on data."""
