"""The pure step and the one host loop."""
