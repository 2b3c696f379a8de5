# For your own images.
base: video.yaml
streams:
  appearance: {frames: null}
