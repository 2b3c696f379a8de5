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
  dropout: 0.4
train:
  epochs: 8
  batch_size: 125
  captions_per_item: 5
  validations: 4
  optimizer: {learning_rate: 2e-3, schedule: cosine, warmup: 0.03, clip_norm: 5}
decode:
  beam_size: 5
  length_penalty: 0.6
