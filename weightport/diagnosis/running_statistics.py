"""Running summaries of tensors, in memory that does not grow with the number of images."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from weightport.model.activity import PERCENTILES, Activity

_SAMPLE = 4096  # values per image
_KEPT_FOR_PERCENTILES = 4 * _SAMPLE


class Moments:
    """The mean and variance of each channel of (N, C, H, W) tensors."""

    def __init__(self) -> None:
        self._count = 0
        self._sums = np.zeros(())
        self._squares = np.zeros(())

    def add(self, x: Tensor) -> None:
        planes = x.flatten(2)
        self._count += len(planes) * planes.shape[2]
        self._sums = self._sums + _array(planes.sum(2)).sum(0)
        self._squares = self._squares + (_array(torch.linalg.vector_norm(planes, dim=2)) ** 2).sum(0)

    @property
    def mean(self) -> np.ndarray:
        return self._sums / self._count

    @property
    def var(self) -> np.ndarray:
        return np.maximum(self._squares / self._count - self.mean**2, 0)


class Tally:
    """The distribution of a layer's output, from the same places in every image."""

    def __init__(self) -> None:
        self.peak = 0.0
        self._least_rms = 0.0
        self._kept: list[np.ndarray] = []
        self.count = self._images = 0
        self._totals = np.zeros(3)  # of the values, their squares, and those at or below zero
        self._by_place = np.zeros(())

    def add_peak(self, x: Tensor) -> float:
        peak = float(torch.maximum(x.amax(), -x.amin()))
        peak = peak if np.isfinite(peak) else np.inf
        self.peak = max(self.peak, peak)
        return peak

    def add(self, x: Tensor, *, per_image: bool) -> None:
        """`per_image`: x is (N, ...) with the same shape on every call."""
        if not x.numel():
            return
        # The sample can miss one wild channel, which the peak does not.
        self._least_rms = max(self._least_rms, self.add_peak(x) / x.numel() ** 0.5)
        rows = x.reshape(len(x) if per_image else 1, -1)
        sample = _array(rows[:, _places(rows.shape[1]).to(x.device)])
        self._totals += sample.sum(), (sample**2).sum(), np.count_nonzero(sample <= 0)
        if self.count < _KEPT_FOR_PERCENTILES:
            self._kept.append(sample.ravel())
        self.count += sample.size
        if per_image:
            self._images += len(sample)
            self._by_place = self._by_place + sample.sum(0)

    def activity(self, name: str, key: str, misfit: float | None) -> Activity:
        mean, square, zeros = (self._totals / self.count).tolist()
        finite = bool(np.isfinite([square, self._least_rms]).all())
        dependence = None
        if self._images > 1 and finite:
            across = (square - np.mean((self._by_place / self._images) ** 2)) / (1 - 1 / self._images)
            dependence = min(float(max(across, 0) / square) ** 0.5, 1.0) if square else 0.0
        return Activity(
            name,
            key,
            mean=mean,
            std=max(square - mean * mean, 0) ** 0.5,
            rms=max(square**0.5, self._least_rms) if finite else np.inf,
            zeros=zeros,
            percentiles=tuple(np.percentile(np.concatenate(self._kept), PERCENTILES).tolist()),
            peak=self.peak,
            dependence=dependence,
            misfit=misfit,
        )


@cache
def _places(size: int) -> Tensor:
    if size <= _SAMPLE:
        return torch.arange(size)
    return torch.from_numpy(np.sort(np.random.default_rng(0).integers(0, size, _SAMPLE)))


def _array(x: Tensor) -> np.ndarray:
    return x.cpu().numpy().astype(np.float64)
