"""Quantiles without NumPy's own functions, whose first call imports its masked arrays, which is slow."""

import numpy as np


def quantile(values: np.ndarray, share: float) -> float:
    """As `np.quantile`, for finite values."""
    return float(np.interp(share * (values.size - 1), np.arange(values.size), np.sort(values, axis=None)))
