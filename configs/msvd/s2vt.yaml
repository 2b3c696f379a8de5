# S2VT on every 10th frame, with the settings of the DFS-CM paper.
data:
  standard_split: msvd
streams:
  appearance: {backbone: resnet152, block: 10, length: 60, pooling: sample}
model:
  name: s2vt
train:
  steps: 110000
  batch_size: 32
  validations: 22
  optimizer: {name: sgd, learning_rate: 0.01, schedule: halving, halve_every: 30000, clip_norm: 10}
