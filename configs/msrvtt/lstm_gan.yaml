base: ../msvd/lstm_gan.yaml
data:
  standard_split: msrvtt
