# MRNet. VideoMAE stands in for the paper's ECO network.
data:
  standard_split: msvd
streams:
  appearance: {backbone: resnext101, size: 256, frames: 32, length: 1}
  motion: {backbone: videomae, frames: 32, length: 1}
model:
  name: mrnet
train:
  epochs: 50
  batch_size: 64
  validations: 50
  optimizer: {learning_rate: 4e-4}
