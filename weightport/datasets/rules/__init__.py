"""The rules on data. `datasets.checking` runs them in order."""
