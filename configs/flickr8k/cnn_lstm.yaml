# DFS-CM's transfer step, sized for a few hundred images and two CPU cores.
text:
  min_count: 2
streams:
  pixels: {backbone: resnet18, output: pixels, length: 1}
model:
  name: cnn_lstm
  width: 256
  word_width: 256
  fine_tune: {epochs: 2}
train:
  epochs: 6
  batch_size: 50
  captions_per_item: 5
  validations: 2
  optimizer: {learning_rate: 3e-3, schedule: cosine, warmup: 0.03, clip_norm: 5}
decode:
  beam_size: 3
