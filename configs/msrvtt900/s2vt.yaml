# S2VT on the first of every 3 frames, sized for 900 clips at 3 frames a second and two CPU cores.
text:
  min_count: 4
streams:
  appearance: {backbone: resnet50, block: 3, length: 12, pooling: sample}
model:
  name: s2vt
  width: 256
  word_width: 256
  dropout: 0.4
train:
  epochs: 10
  batch_size: 125
  captions_per_item: 5
  label_smoothing: 0.1
  optimizer: {learning_rate: 3e-3, schedule: cosine, warmup: 0.03, clip_norm: 5}
decode:
  beam_size: 3
  length_penalty: 0.7
