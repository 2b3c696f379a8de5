# For your own clips: msrvtt900/best, with a schedule that follows the data's size.
base: msrvtt900/best.yaml
text:
  min_count: 2
  max_length: 30
train:
  min_steps: 400
  batch_size: 60
