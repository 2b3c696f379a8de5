# For your own clips. The schedule follows the data's size: 12 epochs, and at least 600 steps.
text:
  min_count: 2
  max_length: 30
streams:
  appearance: {backbone: resnet50, frames: 8, length: 1}
model:
  name: mrnet
  width: 256
  factor_width: 128
  word_width: 192
  dropout: 0.4
  feature_scale: 0.3
  sampling_per_epoch: 0
  length_power: 1
  tagger:
    epochs: 25
    optimizer: {learning_rate: 1e-3}
train:
  epochs: 12
  min_steps: 600
  batch_size: 64
  captions_per_item: 2
  optimizer: {learning_rate: 2e-3, schedule: cosine, warmup: 0.03, clip_norm: 5}
decode:
  beam_size: 3
  length_penalty: 0.7
