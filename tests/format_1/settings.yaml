base: quickstart
data: {captions: captions.csv, features: features.npz}
streams:
  appearance: {length: 2}
model: {width: 8, word_width: 4, dropout: 0}
train: {steps: 200, validations: 1, precision: float32, optimizer: {learning_rate: 0.05}}
run_dir: run
