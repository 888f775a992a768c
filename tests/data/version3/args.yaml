version: 3
checkpoint: /stored/tiny.safetensors
data: /stored/data
val: null
reading: {}
task: box
recipe: adamw
steps: 4
batch_size: 2
accumulate: 1
lr: 0.00025
warmup: 0
image_size: 64
rois: 16
norms: frozen
frozen_stages: 2
flip: true
smallest_scale: 1.0
precision: float32
compile: false
seed: 0
val_every: 1
save_every: null
device: cpu
devices: 1
head: faster
in_channels: 3
body_lr: null
layer_decay: 1
drop_path: 0
checkpointing: false
tile: 0
overlap: 0.2
augment: scale,overhead
ema: true
patience: 2
keeps_features: false
rounds_as_released: false
origins:
  head: the detector's own
  task: from --task
  accumulate: default
  batch_size: from --batch-size
  recipe: default
  steps: from --steps
  lr: 'linear rule: 0.000125 x 2 images'
  warmup: 10% of the steps, 1000 at most
  image_size: from --image-size
  rois: from --rois
  norms: 2 image(s) at a time are too few for batch statistics
  frozen_stages: default; 1 is the stem
  in_channels: the weights' own
  flip: default
  smallest_scale: 'default: every step has the same size'
  augment: from --augment
  ema: from --ema
  patience: from --patience
  precision: torch reports no bfloat16 instructions in this processor
  compile: default
  seed: default
  val_every: from --val-every
  save_every: by the clock, and at each evaluation
findings:
- rule: empty-class
  severity: note
  where: /stored/data
  message: 1 of 3 classes has no examples.
  items:
  - bird
- rule: flip-pairs
  severity: note
  where: /stored/data
  message: Mirroring an image swaps 2 pairs of keypoints.
  items:
  - left_eye and right_eye
  - left_ear and right_ear
- rule: new-layers
  severity: note
  message: 'Training a Faster R-CNN, ResNet-14 FPN, 3 classes. New layers: none.'
  evidence:
  - 'classes carried over by name: cat, dog, bird'
  - 'left behind: mask, keypoint'
