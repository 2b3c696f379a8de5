"""Captions, splits, features and batches. Nothing here imports Flax."""
