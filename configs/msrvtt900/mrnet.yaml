base: s2vt.yaml
streams:
  appearance: {length: 1, pooling: mean}
model:
  name: mrnet
  width: 256
  factor_width: 128
  word_width: 256
  dropout: 0.4
  tagger:
    epochs: 100
    optimizer: {learning_rate: 1e-3}
