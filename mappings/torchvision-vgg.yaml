# VGG16's first four stages as torchvision names them. Detectors keep the fifth in different places.
version: 2
modules:
  vgg1.0: features.0
  vgg1.1: features.2
  vgg2.0: features.5
  vgg2.1: features.7
  vgg3.0: features.10
  vgg3.1: features.12
  vgg3.2: features.14
  vgg4.0: features.17
  vgg4.1: features.19
  vgg4.2: features.21
