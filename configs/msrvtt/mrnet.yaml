base: ../msvd/mrnet.yaml
data:
  standard_split: msrvtt
model:
  width: 1024
  factor_width: 1024
