# The global-local attention GRU.
data:
  standard_split: coco
text:
  vocabulary_size: 5000
  max_length: 16
streams:
  grid: {backbone: resnet101, output: grid, length: 49}
model:
  name: global_local_gru
train:
  epochs: 20
  batch_size: 64
  validations: 20
  optimizer: {learning_rate: 1e-3}
decode:
  beam_size: 3
