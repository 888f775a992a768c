# Bodies that no family describes, so that a refusal can name them. Each has a list of globs for each
# framework, all of which must match the end of some key. The first entry that fits is taken.
a Swin V2 or another relative of Swin:
  - [.reduction.weight, .attn.relative_position_*]
  - [.reduction.weight, .attn.w_msa.*]
  - [.reduction.weight, .attn.cpb_mlp.*]
a MaxViT: [[.layers.MBconv.*], [.attn_grid.*]]
a PVT or a relative: [[.attn.sr.weight, .patch_embed*.pro*], [.attn.sr.weight, .layers.0.0.projection.weight]]
a relative of ViT:
  - [.class_token, .pos_embedding]
  - [.cls_token, .blocks.0.attn.qkv.weight, .patch_embed.proj.weight]
a relative of ConvNeXt:
  - [.features.1.0.layer_scale]
  - [.stages.0.blocks.0.conv_dw.weight, .stages.0.blocks.0.mlp.fc1.weight]
  - [.downsample_layers.0.0.weight, .stages.0.0.d*conv.weight]
a DenseNet: [[.denseblock1.denselayer1.*]]
an EfficientNet, a MobileNet or a relative: [[.blocks.*.conv_pwl.weight, .conv_stem.weight]]
an EfficientNet: [[.features.2.0.block.0.0.weight], [.layers.2.0.expand_conv.conv.weight]]
a MobileNetV2: [[.features.2.conv.1.0.weight]]
a MobileNetV3: [[.2.block.0.0.weight, .block.2.fc1.weight]]
a MnasNet: [[.layers.8.0.layers.3.weight]]
a RegNet: [[.trunk_output.block1.*], [.s1.b1.conv1.conv.weight]]
a ShuffleNet: [[.stage2.0.branch1.0.weight]]
a SqueezeNet: [[.squeeze.weight, .expand3x3.weight]]
an AlexNet: [[.features.8.weight, .features.10.weight, .classifier.1.weight]]
a GoogLeNet: [[.inception3a.*]]
an Inception: [[.Conv2d_1a_3x3.conv.weight]]
a Darknet: [[.conv_res_block1.*]]
a CSPDarknet or CSPNeXt: [[.stage1.1.main_conv.*]]
