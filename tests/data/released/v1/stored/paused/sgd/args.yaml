version: 1
checkpoint: /stored/start.safetensors
data: /stored/datasets/boxes
val: null
reading: {}
task: keypoint
recipe: sgd
steps: 5
batch_size: 2
accumulate: 1
lr: 0.0025
warmup: 1
image_size: 64
rois: 8
norms: trained
frozen_stages: 2
flip: true
smallest_scale: 1.0
precision: float32
compile: false
seed: 0
val_every: 5
save_every: null
device: cpu
devices: 1
origins:
  task: from the annotations; --task also takes box, mask
  accumulate: default
  batch_size: from --batch-size
  recipe: from --recipe
  steps: from --steps
  lr: 'linear rule: 0.00125 x 2 images'
  warmup: 17% of the steps, 1000 at most
  image_size: from --image-size
  rois: from --rois
  norms: from --norms
  frozen_stages: default; 1 is the stem, which never trains
  flip: swapping 2 pair(s) of keypoints
  smallest_scale: 'default: every step has the same size'
  precision: 16-bit arithmetic is not known to pay on this CPU device
  compile: default
  seed: default
  val_every: from --val-every
  save_every: by the clock, and at each evaluation
