"""The neck that only passes one of the body's maps on."""

from torch import nn

from weightport.detector.parts import Maps
from weightport.model.checkpoint import Checkpoint


class SingleLevelNeck:
    def __init__(self, checkpoint: Checkpoint) -> None:
        assert checkpoint.architecture.neck is not None
        self._name = checkpoint.architecture.neck.reads[0].name
        self.layers: dict[str, nn.Module] = {}

    def levels(self, features: Maps) -> Maps:
        return {self._name: features[self._name]}
