"""Collective operations among a run's processes. With one process, each is a no-op."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    count: int = 1

    @property
    def is_first(self) -> bool:
        """The first process is the one that reports and writes."""
        return self.rank == 0

    def all_sum(self, values: torch.Tensor) -> torch.Tensor:
        if self.count > 1:
            values = values.clone()
            dist.all_reduce(values)
        return values

    def broadcast(self, value: Any) -> Any:
        box = [value]
        if self.count > 1:
            dist.broadcast_object_list(box)
        return box[0]

    def all_gather(self, value: _Value) -> list[_Value]:
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value)
        return values

    def copy_from_first(self, tensors: Sequence[torch.Tensor]) -> None:
        if self.count > 1:
            for tensor in tensors:
                dist.broadcast(tensor, 0)
