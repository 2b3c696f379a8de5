base: ../msvd/s2vt.yaml
data:
  standard_split: msrvtt
