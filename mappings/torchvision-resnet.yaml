# The ResNet body as torchvision names it. Other tables include it under a prefix.
version: 2
modules:
  stem: conv1
  stem.norm: bn1
  res{s}.{b}.conv{i}: layer{s-1}.{b}.conv{i}
  res{s}.{b}.conv{i}.norm: layer{s-1}.{b}.bn{i}
  res{s}.{b}.shortcut: layer{s-1}.{b}.downsample.0
  res{s}.{b}.shortcut.norm: layer{s-1}.{b}.downsample.1
