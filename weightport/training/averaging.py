"""A moving average of the weights, which is scored and kept in their place."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class WeightAverage:
    """An exponential moving average of the trained tensors, over about the last tenth of the steps so far.

    A fixed decay such as 0.9999 would leave a run of a few hundred steps with its initial weights.
    """

    def __init__(self, network: nn.Module, with_statistics: bool) -> None:
        changing: dict[str, Tensor] = {name: p for name, p in network.named_parameters() if p.requires_grad}
        if with_statistics:
            changing |= {name: b for name, b in network.named_buffers() if b.is_floating_point()}
        self._network = network
        self._live = [tensor.detach() for tensor in changing.values()]
        self.state = {name: tensor.detach().clone() for name, tensor in changing.items()}

    def update(self, step: int) -> None:
        torch._foreach_lerp_(list(self.state.values()), self._live, 9 / (10 + step))

    def restore(self, state: Mapping[str, Tensor]) -> None:
        for name, tensor in self.state.items():
            tensor.copy_(state[name])

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """The network holds the average until the block ends."""
        self._exchange()
        try:
            yield
        finally:
            self._exchange()

    def _exchange(self) -> None:
        for live, kept in zip(self._live, self.state.values(), strict=True):
            before = live.clone()
            live.copy_(kept)
            kept.copy_(before)
        self._network.train()  # a change of mode drops the kernels that were derived from the old weights
