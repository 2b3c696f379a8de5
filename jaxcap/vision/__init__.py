"""Media decoding and Flax backbones."""
