base: ../msvd/transformer.yaml
data:
  standard_split: msrvtt
