# For your own clips. The schedule follows the data's size: 10 epochs, and at least 600 steps.
text:
  min_count: 2
  max_length: 30
streams:
  appearance: {backbone: resnet50, frames: 8, length: 1}
model:
  name: mrnet
  width: 256
  factor_width: 128
  word_width: 256
  dropout: 0.4
  tagger:
    epochs: 100
    optimizer: {learning_rate: 1e-3}
train:
  epochs: 10
  min_steps: 600
  batch_size: 64
  captions_per_item: 5
  label_smoothing: 0.1
  optimizer: {learning_rate: 2e-3, schedule: cosine, warmup: 0.03, clip_norm: 5}
decode:
  beam_size: 3
  length_penalty: 0.7
