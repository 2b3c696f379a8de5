# The global-local attention GRU, sized for Flickr8k and two CPU cores.
text:
  min_count: 4
  max_length: 18
streams:
  grid: {backbone: resnet50, output: grid, length: 49}
model:
  name: global_local_gru
  width: 256
  backward_width: 128
  word_width: 256
  dropout: 0.35
train:
  epochs: 10
  batch_size: 125
  captions_per_item: 5
  validations: 5
  optimizer: {learning_rate: 3e-3, weight_decay: 0.05, schedule: cosine, warmup: 0.03, clip_norm: 5}
decode:
  beam_size: 3
