# S2VT on drawn clips of moving shapes. Nothing is downloaded.
data:
  synthetic: shapes
text:
  max_length: 8
streams:
  appearance: {backbone: tiny, size: 64, length: 8}
model:
  name: s2vt
  width: 128
  word_width: 32
  dropout: 0.2
train:
  epochs: 40
  batch_size: 32
  validations: 4
  optimizer: {learning_rate: 3e-3, schedule: cosine, warmup: 0.05, clip_norm: 5}
