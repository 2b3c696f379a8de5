base: s2vt.yaml
streams:
  appearance: {length: 8, pooling: mean}
model:
  name: lstm_gan
  width: 256
  word_width: 256
  dropout: 0.4
  discriminator: {filters: 100, width: 256, epochs: 2, optimizer: {learning_rate: 1e-3}}
  adversarial: {epochs: 1, optimizer: {learning_rate: 1e-4}}
train:
  validations: 5
