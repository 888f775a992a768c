version: 2
checkpoint: /stored/tests/data/version2/vit.safetensors
data: /stored/data
val: null
reading: {}
task: box
recipe: adamw
steps: 1
batch_size: 2
accumulate: 1
lr: 0.00025
warmup: 0
image_size: 64
rois: 4
norms: affine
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
body_lr: 0.4
layer_decay: 0.56
drop_path: 0.2
checkpointing: true
tile: 0
overlap: 0.2
origins:
  head: from --head
  task: from --task
  accumulate: default
  batch_size: 2 images for each device and pass
  recipe: default
  steps: from --steps
  lr: 'linear rule: 0.000125 x 2 images'
  warmup: from --warmup
  image_size: from --image-size
  rois: from --rois
  norms: layer norms keep no statistics, so they train at any batch size
  frozen_stages: default; 1 is the stem
  in_channels: the weights' own
  body_lr: of the rate, for the last block of a body with layer norms
  layer_decay: a tenth as much, 4 blocks earlier
  drop_path: from --drop-path
  checkpointing: from --checkpointing
  flip: default
  smallest_scale: 'default: every step has the same size'
  precision: 16-bit arithmetic is not known to pay on this CPU device
  compile: default
  seed: default
  val_every: 1 evaluation, to keep most of the time for training
  save_every: by the clock, and at each evaluation
