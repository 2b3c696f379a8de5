base: s2vt.yaml
streams:
  appearance: {length: 1, pooling: mean}
model:
  name: mrnet
  width: 256
  factor_width: 128
  word_width: 192
  dropout: 0.4
  feature_scale: 0.3
  sampling_per_epoch: 0
  length_power: 1
  tagger:
    epochs: 25
    optimizer: {learning_rate: 1e-3}
train:
  epochs: 12
  captions_per_item: 2
  label_smoothing: 0
  validations: 8
