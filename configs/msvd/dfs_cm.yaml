# S2VT on the maximum of each block of 10 frames. Set `pooling` to mean for the other variant,
# and `weights` to the backbone.safetensors of a coco/cnn_lstm run for the paper's transfer step.
base: s2vt.yaml
streams:
  appearance: {pooling: max}
