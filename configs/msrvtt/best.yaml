base: ../msvd/best.yaml
data:
  standard_split: msrvtt
