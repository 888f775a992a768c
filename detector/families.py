"""The module that runs each family."""

from collections.abc import Callable
from typing import Any

from weightport.detector.bodies.convnext import ConvNeXtBody
from weightport.detector.bodies.deformable import DeformableResNetBody
from weightport.detector.bodies.resnet import PreActResNetBody, ResNetBody
from weightport.detector.bodies.swin import SwinBody
from weightport.detector.bodies.timm_body import TimmModel
from weightport.detector.bodies.vgg import VggBody
from weightport.detector.bodies.vit import VitBody
from weightport.detector.dense.fcos import FcosHead
from weightport.detector.dense.retinanet import RetinaNetHead
from weightport.detector.necks.fpn import FpnNeck
from weightport.detector.necks.fpn_p7 import FpnP7Neck
from weightport.detector.necks.mobile_fpn import MobileFpnNeck
from weightport.detector.necks.pafpn import PafpnNeck
from weightport.detector.necks.simple_pyramid import SimplePyramidNeck
from weightport.detector.necks.single_level import SingleLevelNeck
from weightport.detector.rcnn.cascade import CascadeHead
from weightport.detector.rcnn.head import RcnnHead

# By the family's name.
MODULES: dict[str, Callable[..., Any]] = {
    "resnet": ResNetBody,
    "preact": PreActResNetBody,
    "deformable": DeformableResNetBody,
    "vgg": VggBody,
    "timm": TimmModel,
    "vit": VitBody,
    "swin": SwinBody,
    "convnext": ConvNeXtBody,
    "simple-pyramid": SimplePyramidNeck,
    "fpn": FpnNeck,
    "pafpn": PafpnNeck,
    "fpn-p7": FpnP7Neck,
    "mobile-fpn": MobileFpnNeck,
    "c4": SingleLevelNeck,
    "dc5": SingleLevelNeck,
    "rcnn": RcnnHead,
    "cascade": CascadeHead,
    "retinanet": RetinaNetHead,
    "fcos": FcosHead,
}
