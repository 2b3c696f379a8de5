# For your own images: flickr8k/best, with a schedule that follows the data's size.
base: flickr8k/best.yaml
text:
  min_count: 2
  max_length: 30
train:
  min_steps: 400
  batch_size: 60
