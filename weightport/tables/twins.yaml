# torchvision's models that compute the same as one of timm's, and what each calls the other's layers.
# Under `models`, `layers`, `block` and `insides`, timm's name is on the left.
#
# {s} and {b} are a block's numbers in timm, {n} counts all blocks from 0, and {stages} their stages.
# A block has the first of `insides` that names all its layers.
# A layer that nothing here names has one name in both libraries.
# `layers` starts with the first convolution, by which a file is searched. `classes` are those that a
# live or pickled module has, besides the ones of a ResNet.

MobileNetV2:
  models: {mobilenetv2_100: mobilenet_v2}
  layers:
    conv_stem: features.0.0
    bn1: features.0.1
    conv_head: features.18.0
    bn2: features.18.1
    classifier: classifier.1
  classes: [MobileNetV2, InvertedResidual, ReLU6]
  block: {"blocks.{s}.{b}": "features.{n+1}.conv"}
  insides:
    - {conv_dw: 0.0, bn1: 0.1, conv_pw: 1, bn2: 2}
    - {conv_pw: 0.0, bn1: 0.1, conv_dw: 1.0, bn2: 1.1, conv_pwl: 2, bn3: 3}

MobileNetV3:
  models: {mobilenetv3_large_100: mobilenet_v3_large, mobilenetv3_small_100: mobilenet_v3_small}
  norm_eps: {0.001: [mobilenet_v3_large, mobilenet_v3_small]}
  layers:
    conv_stem: features.0.0
    bn1: features.0.1
    conv_head: {name: classifier.0, shape: [o, i], own_shape: [o, i, 1, 1]}
    classifier: classifier.3
  classes: [MobileNetV3, InvertedResidual, SqueezeExcitation, Hardswish, Hardsigmoid]
  block: {"blocks.{s}.{b}": "features.{n+1}"}
  insides:
    - {conv_dw: block.0.0, bn1: block.0.1, conv_pw: block.1.0, bn2: block.1.1}
    - &separable
      {conv_dw: block.0.0, bn1: block.0.1, se.conv_reduce: block.1.fc1, se.conv_expand: block.1.fc2,
       conv_pw: block.2.0, bn2: block.2.1}
    - {conv_pw: block.0.0, bn1: block.0.1, conv_dw: block.1.0, bn2: block.1.1, conv_pwl: block.2.0, bn3: block.2.1}
    - &inverted
      {conv_pw: block.0.0, bn1: block.0.1, conv_dw: block.1.0, bn2: block.1.1, se.conv_reduce: block.2.fc1,
       se.conv_expand: block.2.fc2, conv_pwl: block.3.0, bn3: block.3.1}
    - {conv: 0, bn1: 1}

EfficientNet:
  models:
    efficientnet_b0: efficientnet_b0
    efficientnet_b1: efficientnet_b1
    efficientnet_b2: efficientnet_b2
    efficientnet_b3: efficientnet_b3
    efficientnet_b4: efficientnet_b4
    efficientnet_b5: efficientnet_b5
    efficientnet_b6: efficientnet_b6
    efficientnet_b7: efficientnet_b7
    efficientnetv2_s: efficientnet_v2_s
    efficientnetv2_m: efficientnet_v2_m
    efficientnetv2_l: efficientnet_v2_l
  norm_eps:
    0.001: [efficientnet_b5, efficientnet_b6, efficientnet_b7, efficientnet_v2_s, efficientnet_v2_m, efficientnet_v2_l]
  input: {minus-one-to-one: [efficientnet_v2_l]}
  layers:
    conv_stem: features.0.0
    bn1: features.0.1
    conv_head: features.{stages+1}.0
    bn2: features.{stages+1}.1
    classifier: classifier.1
  classes: [EfficientNet, MBConv, FusedMBConv, SqueezeExcitation, StochasticDepth, SiLU, Sigmoid]
  block: {"blocks.{s}.{b}": "features.{s+1}.{b}"}
  insides:
    - *separable
    - *inverted
    - {conv: block.0.0, bn1: block.0.1}
    - {conv_exp: block.0.0, bn1: block.0.1, conv_pwl: block.1.0, bn2: block.1.1}

RegNet:
  models:
    regnetx_004_tv: regnet_x_400mf
    regnetx_008: regnet_x_800mf
    regnetx_016: regnet_x_1_6gf
    regnetx_032: regnet_x_3_2gf
    regnetx_080: regnet_x_8gf
    regnetx_160: regnet_x_16gf
    regnetx_320: regnet_x_32gf
    regnety_004: regnet_y_400mf
    regnety_008_tv: regnet_y_800mf
    regnety_016: regnet_y_1_6gf
    regnety_032: regnet_y_3_2gf
    regnety_080_tv: regnet_y_8gf
    regnety_160: regnet_y_16gf
    regnety_320: regnet_y_32gf
    regnety_1280: regnet_y_128gf
  layers: {stem.conv: stem.0, stem.bn: stem.1, head.fc: fc}
  classes: [RegNet, SimpleStemIN, AnyStage, ResBottleneckBlock, BottleneckTransform, SqueezeExcitation, Sigmoid]
  block: {"s{s}.b{b}": "trunk_output.block{s}.block{s}-{b-1}"}
  insides:
    - {conv1.conv: f.a.0, conv1.bn: f.a.1, conv2.conv: f.b.0, conv2.bn: f.b.1, se.fc1: f.se.fc1, se.fc2: f.se.fc2,
       conv3.conv: f.c.0, conv3.bn: f.c.1, downsample.conv: proj.0, downsample.bn: proj.1}

DenseNet:
  models: {densenet121: densenet121, densenet161: densenet161, densenet169: densenet169, densenet201: densenet201}
  layers: {features.conv0: features.conv0}
  classes: [DenseNet, _DenseBlock, _DenseLayer, _Transition]
  block: {"features.denseblock{s}.denselayer{b}": "features.denseblock{s}.denselayer{b}"}
  insides:
    # The second spellings are those of the files that torchvision publishes.
    - {norm1: norm1 | norm.1, conv1: conv1 | conv.1, norm2: norm2 | norm.2, conv2: conv2 | conv.2}

VGG:  # VGG16 without norms is a family of weightport's own
  models: {vgg11: vgg11, vgg13: vgg13, vgg19: vgg19,
           vgg11_bn: vgg11_bn, vgg13_bn: vgg13_bn, vgg16_bn: vgg16_bn, vgg19_bn: vgg19_bn}
  layers:
    features.0: features.0
    pre_logits.fc1: {name: classifier.0, shape: [o, 25088], own_shape: [o, 512, 7, 7]}
    pre_logits.fc2: {name: classifier.3, shape: [o, i], own_shape: [o, i, 1, 1]}
    head.fc: classifier.6
  classes: [VGG]
