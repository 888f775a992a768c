# What the layouts built from torch.nn layers and torchvision's ResNet have in common.
version: 2
leaves:
  conv: {weight: .weight, bias: .bias}
  batchnorm: {weight: .weight, bias: .bias, mean: .running_mean, var: .running_var, counter: .num_batches_tracked}
  groupnorm: {weight: .weight, bias: .bias}
other_bodies:
  squeeze-and-excitation or ECA blocks: ["*layer?.*.se.*", "*layer?.*.se_module.*"]
  a deep stem outside timm's and MMDetection's layouts: ["*stem.[012].conv.weight", "conv1.[036].weight", "*.body.conv1.[036].weight", "backbone.stem.[036].weight"]
  pooled shortcuts outside timm's and MMDetection's layouts: ["*layer?.0.downsample.2.*"]
  a convolution for its max-pool (ResNet-RS): ["maxpool.0.weight"]
  deformable convolutions outside Detectron2's and MMDetection's layouts: ["*layer?.*.conv_offset.*"]
  attention plug-ins: ["*layer?.*.context_block*", "*layer?.*.gen_attention_block*", "*layer?.*.nonlocal_block*"]
  Res2Net's blocks: ["*layer?.0.convs.0.weight"]
  split attention (ResNeSt): ["*layer?.0.conv2.fc1.weight"]
  selective kernels (SKNet): ["*layer?.0.conv?.paths.*"]
  PReLU activations: ["*layer?.*relu*.weight"]
  blur pooling: ["*layer?.*.filt", "maxpool.*.filt"]
conventions:
  input: imagenet
  stride_in: 3x3
