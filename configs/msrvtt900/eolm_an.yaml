# Objects come from DETR on 4 frames of 320 x 320, and motion from differences of frame features.
base: s2vt.yaml
streams:
  objects: {backbone: detr, output: objects, size: 320, frames: 4, length: 12, pooling: head}
  appearance: {length: 8, pooling: mean}
  motion: {backbone: resnet50, block: 3, length: 8, difference: true}
model:
  name: eolm_an
  width: 128
  heads: 4
  feed_forward: 256
  layers: 1
  bilstm_width: 128
  attention_width: 64
  decoder_width: 256
  word_width: 256
  dropout: 0.4
train:
  validations: 5
  optimizer: {weight_decay: 0.1}
