# The recipe of msrvtt900/best at full size. Its rates and epochs have not been tuned on this data.
base: transformer.yaml
train:
  self_critical:
    epochs: 12
    temperature: 0.6
    optimizer: {learning_rate: 5e-5, schedule: cosine, warmup: 0.05}
decode: {beam_size: 5, length_penalty: 1}
