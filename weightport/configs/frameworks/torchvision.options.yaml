# The attributes of a model that was pickled whole, under the keys that reading/pickled_module.py gives them.
# The classes' code is known, so an attribute that is not listed here changes nothing. Nor do the other
# constants of the Python file that weightport writes, which the weights' shapes settle.
harmless:
  not read by the classes below: ["*"]
fixed:
  "*__class__":
    is: Sequential
    means: code that the file does not hold
    or: [ModuleList, Identity, Conv2d, ConvTranspose2d, Linear, BatchNorm2d, SyncBatchNorm, FrozenBatchNorm2d,
         GroupNorm, ReLU, MaxPool2d, AvgPool2d, AdaptiveAvgPool2d, SelectAdaptivePool2d, Flatten, Dropout, DropPath,
         DataParallel, DistributedDataParallel, OptimizedModule, ResNet, BasicBlock, Bottleneck, VGG,
         Conv2dNormActivation, IntermediateLayerGetter, BackboneWithFPN, FeaturePyramidNetwork, LastLevelMaxPool,
         FasterRCNN, MaskRCNN, KeypointRCNN, GeneralizedRCNNTransform, RegionProposalNetwork, AnchorGenerator,
         RPNHead, RoIHeads, MultiScaleRoIAlign, TwoMLPHead, FastRCNNConvFCHead, FastRCNNPredictor, MaskRCNNHeads,
         MaskRCNNPredictor, KeypointRCNNHeads, KeypointRCNNPredictor, LastLevelP6P7, RetinaNet, RetinaNetHead,
         RetinaNetClassificationHead, RetinaNetRegressionHead, FCOS, FCOSHead, FCOSClassificationHead,
         FCOSRegressionHead]
  dilation-body.*: {is: [1, 1], means: a dilated stage, refuses: dilation}
  dilation-head.*: {is: [1, 1], means: a dilated head, refuses: heads}
  stride-1.*: {is: [1, 1], means: another stride, refuses: dilation}
  stride-2.*: {is: [2, 2], means: another stride, refuses: dilation}
  padding-0.*: {is: [0, 0], or: [valid, same]}
  padding-1.*: {is: [1, 1], or: [same]}
  padding-2.*: [2, 2]
  padding-3.*: [3, 3]
  "*.padding_mode": zeros
  "*.track_running_stats": true
  unlike-others.*: the same for all
  uneven.*: equal items
  "*Pool2d.*.dilation": 1
  "*Pool2d.*.stride": {is: 2, or: [[2, 2]]}
  MaxPool2d.*.ceil_mode: false
  AvgPool2d.*.kernel_size: 2
  AvgPool2d.*.padding: 0
when:
  resnet:
    fixed:
      MaxPool2d.*.kernel_size: {is: 3, or: [[3, 3]]}
      MaxPool2d.*.padding: {is: 1, or: [[1, 1]]}
  vgg:
    fixed:
      MaxPool2d.*.kernel_size: 2
      MaxPool2d.*.padding: 0
  classifier:
    fixed:
      global_pool.pool_type: avg
  mobile-fpn:
    fixed:
      backbone.body.return_layers.13: {is: "0", default: null, with: &returned backbone.body.return_layers.}
      backbone.body.return_layers.16: {is: "1", default: null, with: *returned}
  detector:
    fixed:
      transform.size_divisible: 32
      transform.fixed_size: null
      backbone.body.return_layers.layer1: "0"
      backbone.body.return_layers.layer2: "1"
      backbone.body.return_layers.layer3: "2"
      backbone.body.return_layers.layer4: "3"
      rpn.min_size: 0.001
      rpn.box_coder.weights: {is: [1, 1, 1, 1], means: scaled RPN deltas, refuses: heads}
      "*.bbox_xform_clip": 4.135166556742356
      roi_heads.*_roi_pool.featmap_names: ["0", "1", "2", "3"]
      roi_heads.*_roi_pool.canonical_scale: 224
      roi_heads.*_roi_pool.canonical_level: 4
      roi_heads.mask_predictor.conv5_mask.stride: [2, 2]
      roi_heads.mask_predictor.conv5_mask.padding: [0, 0]
      roi_heads.keypoint_predictor.kps_score_lowres.stride: [2, 2]
      roi_heads.keypoint_predictor.kps_score_lowres.padding: [1, 1]
      roi_heads.keypoint_predictor.up_scale: 2
      roi_heads.*_predictor.*.dilation: [1, 1]
      roi_heads.*_predictor.*.output_padding: [0, 0]
  fpn-p7:
    fixed:
      backbone.body.return_layers.layer2: "0"
      backbone.body.return_layers.layer3: "1"
      backbone.body.return_layers.layer4: "2"
  fcos:
    fixed:
      box_coder.normalize_by_size: {is: true, means: distances in pixels, refuses: heads}
