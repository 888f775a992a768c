version: 1
checkpoint: /stored/start.safetensors
data: /stored/datasets/solids
val: null
reading: {}
task: mesh
recipe: adamw
steps: 4
batch_size: 1
accumulate: 1
lr: 0.000125
warmup: 0
image_size: 64
rois: 4
norms: frozen
frozen_stages: 2
flip: true
smallest_scale: 1.0
precision: float32
compile: false
seed: 0
val_every: 4
save_every: null
device: cpu
devices: 1
origins:
  task: from the annotations; --task also takes box, mask
  accumulate: default
  batch_size: from --batch-size
  recipe: default
  steps: from --steps
  lr: 'linear rule: 0.000125 x 1 images'
  warmup: 10% of the steps, 1000 at most
  image_size: from --image-size
  rois: from --rois
  norms: 1 image(s) at a time are too few for batch statistics
  frozen_stages: default; 1 is the stem, which never trains
  flip: default
  smallest_scale: 'default: every step has the same size'
  precision: 16-bit arithmetic is not known to pay on this CPU device
  compile: default
  seed: default
  val_every: from --val-every
  save_every: by the clock, and at each evaluation
