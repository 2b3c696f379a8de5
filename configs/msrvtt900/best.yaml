# The transformer, and then self-critical training.
base: transformer.yaml
train:
  self_critical:
    epochs: 12
    temperature: 0.6
    optimizer: {learning_rate: 2e-4, schedule: cosine, warmup: 0.05}
decode: {beam_size: 5, length_penalty: 1}
