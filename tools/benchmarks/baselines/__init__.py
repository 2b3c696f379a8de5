"""The captioners, their training step and their search, written for speed in PyTorch."""
