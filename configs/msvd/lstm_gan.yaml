# LSTM-GAN with attention. `train` describes the generator's pre-training.
data:
  standard_split: msvd
streams:
  appearance: {backbone: vgg16, frames: 30, length: 30}
model:
  name: lstm_gan
train:
  epochs: 20
  batch_size: 64
  validations: 20
  optimizer: {learning_rate: 2e-4, clip_norm: 5}
