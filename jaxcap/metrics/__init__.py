"""Caption metrics: strings in, scores out. Nothing here imports JAX."""
