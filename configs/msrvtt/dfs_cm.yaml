base: ../msvd/dfs_cm.yaml
data:
  standard_split: msrvtt
