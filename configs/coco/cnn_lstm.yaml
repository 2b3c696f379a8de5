# DFS-CM's transfer step: fine-tunes ResNet-152 with an LSTM, and leaves backbone.safetensors.
data:
  standard_split: coco
text:
  min_count: 5
streams:
  pixels: {backbone: resnet152, output: pixels, length: 1}
model:
  name: cnn_lstm
train:
  epochs: 5
  batch_size: 160
  captions_per_item: 5
  optimizer: {learning_rate: 5e-4, clip_norm: 10}
