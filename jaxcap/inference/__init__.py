"""Captions and scores from trained weights."""
