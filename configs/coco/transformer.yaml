# The transformer at its default size, on SigLIP's pooled vector and a 7 x 7 grid.
base: ../msvd/transformer.yaml
data:
  standard_split: coco
text:
  min_count: 5
streams:
  appearance: {frames: null, length: 1}
  grid: {backbone: siglip, output: grid, grid_side: 7, length: 49}
train:
  batch_size: 250
