# A small transformer on SigLIP's pooled vector and grid, sized for two CPU cores.
text:
  min_count: 4
  max_length: 18
streams:
  appearance: {backbone: siglip, length: 1}
  grid: {backbone: siglip, output: grid, grid_side: 4, length: 16}
model:
  name: transformer
  width: 256
  heads: 4
  feed_forward: 512
  layers: 2
  encoder_layers: 0
  dropout: 0.2
train:
  epochs: 8
  batch_size: 125
  captions_per_item: 5
  label_smoothing: 0.1
  averaging: 0.1
  validations: 4
  optimizer: {learning_rate: 2e-3, schedule: cosine, warmup: 0.05, clip_norm: 5, weight_decay: 0.1}
decode:
  beam_size: 3
