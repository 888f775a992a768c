"""Each body, neck and head, described once. In each list, the first that knows a file's names takes it."""

from weightport.model.families.cascade import Cascade
from weightport.model.families.convnext import ConvNeXt
from weightport.model.families.dc5 import Dc5
from weightport.model.families.deformable_resnet import DeformableResNet
from weightport.model.families.fcos import Fcos
from weightport.model.families.fpn import Fpn
from weightport.model.families.fpn_p7 import FpnP7
from weightport.model.families.mobile_fpn import MobileFpn
from weightport.model.families.pafpn import Pafpn
from weightport.model.families.preact_resnet import PreActResNet
from weightport.model.families.rcnn import Rcnn
from weightport.model.families.resnet import ResNet
from weightport.model.families.retinanet import RetinaNet
from weightport.model.families.simple_pyramid import SimplePyramid
from weightport.model.families.single_level import SingleLevel
from weightport.model.families.swin import Swin
from weightport.model.families.timm_body import TimmBody
from weightport.model.families.vgg import Vgg
from weightport.model.families.vit import Vit
from weightport.model.family import Body, Head, Neck

BODIES: list[type[Body]] = [TimmBody, Swin, ConvNeXt, Vit, Vgg, PreActResNet, DeformableResNet, ResNet]
NECKS: list[type[Neck]] = [FpnP7, SimplePyramid, Pafpn, MobileFpn, Fpn, Dc5, SingleLevel]
HEADS: list[type[Head]] = [Cascade, Rcnn, Fcos, RetinaNet]


def head_choices() -> dict[str, type[Head]]:
    """What `finetune --head` takes, the default first."""
    return {head.choice(): head for head in sorted(HEADS, key=lambda head: head is not Rcnn)}
