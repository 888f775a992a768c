"""The module that runs each family."""

from collections.abc import Callable
from typing import Any

from weightport.detector.bodies.resnet import PreActResNetBody, ResNetBody
from weightport.detector.bodies.vgg import VggBody
from weightport.detector.necks.fpn import FpnNeck
from weightport.detector.necks.single_level import SingleLevelNeck
from weightport.detector.rcnn.cascade import CascadeHead
from weightport.detector.rcnn.head import RcnnHead

# By the family's name.
MODULES: dict[str, Callable[..., Any]] = {
    "resnet": ResNetBody,
    "preact": PreActResNetBody,
    "vgg": VggBody,
    "fpn": FpnNeck,
    "c4": SingleLevelNeck,
    "rcnn": RcnnHead,
    "cascade": CascadeHead,
}
