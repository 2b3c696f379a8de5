# The transformer at its default size, on SigLIP's vectors of 20 frames.
data:
  standard_split: msvd
text:
  min_count: 2
streams:
  appearance: {backbone: siglip, frames: 20, length: 20}
model:
  name: transformer
train:
  epochs: 20
  batch_size: 125
  captions_per_item: 5
  label_smoothing: 0.1
  averaging: 0.1
  optimizer: {learning_rate: 5e-4, schedule: cosine, warmup: 0.05, clip_norm: 5, weight_decay: 0.1}
