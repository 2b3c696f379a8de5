"""From media, through a backbone, to the feature store."""
