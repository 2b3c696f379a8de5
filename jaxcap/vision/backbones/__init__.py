"""Networks that turn pixels into features."""

from jaxcap.vision.backbones.base import Backbone
from jaxcap.vision.backbones.catalog import load_backbone, resolve_extraction
from jaxcap.vision.backbones.weights import save_backbone

__all__ = ["Backbone", "load_backbone", "resolve_extraction", "save_backbone"]
