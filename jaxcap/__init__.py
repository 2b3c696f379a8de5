"""Video and image captioning in JAX."""
