"""Finds, reads and writes a backbone's weights. Only safetensors files are ever opened."""

import math
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
import xxhash
from flax import nnx
from safetensors import SafetensorError, safe_open

from jaxcap.errors import UserError, listing
from jaxcap.files import checksum
from jaxcap.vision.backbones.base import Backbone, Tensors

RANDOM = "random"
FORMAT = 1

_HUB_FILE = "model.safetensors"
# The only metadata: several keys would be written in a random order and change the file's digest.
_FORMAT_KEY = "jaxcap_backbone_format"


def weights_file(weights: str) -> Path:
    """The file that a path or a Hugging Face name stands for, downloaded if it is not cached."""
    path = Path(weights).expanduser()
    path = path / _HUB_FILE if path.is_dir() else path
    if path.is_file():
        return path
    if weights.count("/") != 1 or weights.endswith(".safetensors") or weights[0] in "./~":
        raise UserError(
            f"There are no weights at {path}. Set `weights` to a safetensors file, a Hugging Face "
            "name such as microsoft/resnet-50, or `random`."
        )
    import huggingface_hub as hub  # slow to import, and local weights do not need it

    try:
        # The cache comes first, so that no network is needed and a new upload changes no run.
        cached = hub.try_to_load_from_cache(weights, _HUB_FILE)
        return Path(cached if isinstance(cached, str) else hub.hf_hub_download(weights, _HUB_FILE))
    except Exception as error:  # the hub's errors and its HTTP client's share no base
        raise UserError(
            f"Cannot download {_HUB_FILE} of {weights} from Hugging Face "
            f"({type(error).__name__}). Check the name and the network, or set `weights` to a "
            "local safetensors file."
        ) from error


def weights_digest(backbone: Backbone, weights: str) -> str:
    """A hash of the weights' content, wherever they lie."""
    if weights != RANDOM:
        return checksum(weights_file(weights))
    digest = xxhash.xxh3_128()
    for tensor in _random_tensors(backbone).values():
        digest.update(tensor.tobytes())
    return digest.hexdigest()


def load_weights(backbone: Backbone, weights: str) -> None:
    """Fills every parameter, or raises UserError."""
    tensors = _random_tensors(backbone) if weights == RANDOM else _read(backbone, weights)
    for name, parameter in _parameters(backbone).items():
        parameter.set_value(jnp.asarray(tensors[name]))


def save_backbone(backbone: Backbone, path: str | Path) -> None:
    """Writes one safetensors file that `Extraction.weights` can name."""
    tensors = {
        name: np.ascontiguousarray(jax.device_get(parameter[...]), np.float32)
        for name, parameter in _parameters(backbone).items()
    }
    try:
        safetensors.numpy.save_file(tensors, path, {_FORMAT_KEY: str(FORMAT)})
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot write {path}: {error}. Check the folder and its space.") from error


def _parameters(backbone: Backbone) -> dict[str, nnx.Param]:
    nodes = nnx.iter_graph(backbone)
    named = {".".join(map(str, path)): node for path, node in nodes if isinstance(node, nnx.Param)}
    return dict(sorted(named.items()))


def _random_tensors(backbone: Backbone) -> Tensors:
    # RandomState's stream is frozen, so every machine and version draws the same weights.
    random = np.random.RandomState(0)
    tensors = {}
    for name, parameter in _parameters(backbone).items():
        shape = parameter.get_value().shape
        if len(shape) == 1:
            tensors[name] = np.full(shape, name.endswith(".scale"), np.float32)
        else:
            bound = math.sqrt(3 * backbone.random_gain / math.prod(shape[:-1]))
            tensors[name] = random.uniform(-bound, bound, shape).astype(np.float32)
    return tensors


def _read(backbone: Backbone, weights: str) -> Tensors:
    """A file's tensors in the backbone's own layout, checked to be exactly those that it needs."""
    path = weights_file(weights)
    try:
        with safe_open(path, "np") as file:
            version = (file.metadata() or {}).get(_FORMAT_KEY)
            names = file.keys()
            tensors = {name: file.get_tensor(name).astype(np.float32, copy=False) for name in names}
    except (OSError, SafetensorError) as error:
        raise UserError(
            f"{path} is not a readable safetensors file ({error}). Download it again; a PyTorch "
            "checkpoint must be converted with safetensors.torch.save_file."
        ) from error
    if version not in (None, str(FORMAT)):
        raise UserError(f"{path} has format {version}, newer than {FORMAT}. Upgrade jaxcap.")
    misfit = f"The weights {weights} do not fit the backbone {backbone.name}"
    cure = "Set `backbone` to the network that they were made for."
    try:
        tensors = tensors if version else backbone.adopt(tensors)
    except (KeyError, ValueError) as error:
        raise UserError(f"{misfit}: {error!r}. {cure}") from error
    needed = {(name, x.get_value().shape) for name, x in _parameters(backbone).items()}
    if wrong := sorted({name for name, _ in needed ^ {(n, x.shape) for n, x in tensors.items()}}):
        raise UserError(f"{misfit}: missing, extra or misshapen are {listing(wrong, 3)}. {cure}")
    return tensors
