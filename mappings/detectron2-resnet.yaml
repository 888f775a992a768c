# The ResNet body as Detectron2 names it. Its prefix depends on the detector around it.
version: 2
modules:
  stem: stem.conv1
  res{s}.{b}.conv{i}: res{s}.{b}.conv{i}
  res{s}.{b}.conv2.offsets: res{s}.{b}.conv2_offset
  res{s}.{b}.shortcut: res{s}.{b}.shortcut
