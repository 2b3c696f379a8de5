# A small transformer on SigLIP's vectors of 6 frames, sized for two CPU cores.
base: ../flickr8k/transformer.yaml
text:
  max_length: 20
streams:
  appearance: {frames: 6, length: 6}
  grid: null
