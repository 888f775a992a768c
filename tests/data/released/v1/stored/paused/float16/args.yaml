version: 1
checkpoint: /stored/start.safetensors
data: /stored/datasets/boxes
val: null
reading: {}
task: box
recipe: sgd
steps: 10
batch_size: 2
accumulate: 1
lr: 1.0e-08
warmup: 2
image_size: 64
rois: 8
norms: frozen
frozen_stages: 2
flip: true
smallest_scale: 1.0
precision: float16
compile: false
seed: 0
val_every: 10
save_every: null
device: cpu
devices: 1
origins:
  task: from --task
  accumulate: default
  batch_size: from --batch-size
  recipe: from --recipe
  steps: from --steps
  lr: from --lr
  warmup: 17% of the steps, 1000 at most
  image_size: from --image-size
  rois: from --rois
  norms: 2 image(s) at a time are too few for batch statistics
  frozen_stages: default; 1 is the stem, which never trains
  flip: default
  smallest_scale: 'default: every step has the same size'
  precision: from --precision
  compile: default
  seed: default
  val_every: from --val-every
  save_every: by the clock, and at each evaluation
