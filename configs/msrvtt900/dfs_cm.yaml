# S2VT on the maximum of each block of 3 frames.
base: s2vt.yaml
streams:
  appearance: {pooling: max}
