# ResNet-D's shortcuts as timm and MMDetection name them. The pooling is number 0, also where it does nothing.
version: 2
when:
  pooled-shortcuts:
    res2.0.shortcut: layer1.0.downsample.1
    res2.0.shortcut.norm: layer1.0.downsample.2
    res{s}.{b}.pooled_shortcut: layer{s-1}.{b}.downsample.1
    res{s}.{b}.pooled_shortcut.norm: layer{s-1}.{b}.downsample.2
