# EOLM-AN on 15 frames. VideoMAE reads 16 frames at a time, so 240 frames give 15 tokens.
data:
  standard_split: msvd
streams:
  objects: {backbone: detr, output: objects, size: 640, frames: 15, length: 20, pooling: head}
  appearance: {backbone: resnet152, length: 15, pooling: sample}
  motion: {backbone: videomae, frames: 240, length: 15}
model:
  name: eolm_an
  layers: 2
  dropout: 0.2
train:
  epochs: 30
  batch_size: 32
  validations: 30
  optimizer: {learning_rate: 5e-5, schedule: cosine, clip_norm: 5}
