# The recipe of flickr8k/best at full size. Its rates and epochs have not been tuned on this data.
base: transformer.yaml
train:
  self_critical:
    epochs: 10
    temperature: 0.6
    optimizer: {learning_rate: 5e-5, schedule: cosine, warmup: 0.05}
decode: {beam_size: 8, length_penalty: 0.7, consensus: true}
