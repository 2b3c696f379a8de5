# For your own clips: msrvtt900/best, with a schedule that follows the data's size.
# Few captions overfit and make search loop, hence more dropout and no repeated word pairs.
base: msrvtt900/best.yaml
text:
  min_count: 2
  max_length: 30
model:
  dropout: 0.4
  feature_dropout: 0.6
train:
  min_steps: 400
  batch_size: 60
decode:
  no_repeat_ngram: 2
