base: ../msvd/eolm_an.yaml
data:
  standard_split: msrvtt
model:
  layers: 3
  dropout: 0.1
train:
  epochs: 25
  batch_size: 64
  validations: 25
  optimizer: {learning_rate: 7e-5}
