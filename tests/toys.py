"""Tiny systems and data, built from the shipped configs so that a new model joins the tests."""

import json
from functools import cache

import numpy as np

from jaxcap import models
from jaxcap.batch import Masked
from jaxcap.config_files import SHIPPED, as_tree, flatten, load_config
from jaxcap.data.batches import Batches, Layout
from jaxcap.data.corpus import Captions
from jaxcap.data.shapes import COLOURS, SHAPES, draw_clip
from jaxcap.data.vocabulary import Vocabulary
from jaxcap.system import System
from jaxcap.weights import weights_of

CONFIGS = sorted(p.relative_to(SHIPPED).with_suffix("").as_posix() for p in SHIPPED.rglob("*.yaml"))
MODELS = models.names()
SCENES = [(colour, shape) for colour in COLOURS for shape in SHAPES[:2]]
SIZES = ("width", "filters", "feed_forward")


def sentences(colour, shape):
    return [f"a {colour} {shape}", f"the {colour} {shape} moves on"]


@cache
def config_of(model):
    """The last shipped config that trains this model, with no self-critical stage."""
    plain = (name for name in reversed(CONFIGS) if not load_config(name).train.self_critical.epochs)
    return next(name for name in plain if load_config(name).model["name"] == model)


def shrunk(name, width=16):
    """Overrides that make a shipped config tiny, with features from the `tiny` backbone."""
    config = load_config(name)
    keys = flatten(as_tree(config))
    overrides = [
        f"{key}={width}" for key in keys if key.startswith("model.") and key.endswith(SIZES)
    ]
    for stream, settings in config.streams.items():
        output = "pixels" if settings.output == "pixels" else "pooled"
        length = min(settings.length, 3)
        overrides.append(
            f"streams.{stream}={{backbone: tiny, weights: random, size: 16, frames: 4, block: 1, "
            f"length: {length}, grid_side: null, output: {output}, precision: float32}}"
        )
    return [
        *overrides,
        *(f"{key}=1" for key in ("model.layers", "model.encoder_layers") if keys.get(key)),
        *("text.min_count=1", "text.max_length=6", "data.standard_split=null"),
        *("train.precision=float32", "train.batch_size=8", "train.validations=1"),
    ]


def toy_system(model, *overrides):
    name = config_of(model)
    config = load_config(name, [*shrunk(name), *overrides])
    words = [[s.split() for s in sentences(*scene)] for scene in SCENES]
    vocabulary = Vocabulary.count((c for item in words for c in item), config.text)
    shapes = {k: (16, 16, 3) if s.output == "pixels" else (12,) for k, s in config.streams.items()}
    system = System(config, vocabulary, shapes)
    return system, weights_of(system.build(0)), Captions(words, vocabulary)


def toy_features(system, items=len(SCENES), seed=0):  # noqa: B008
    """Random features, with 1, 2, 3, 1, ... real tokens."""
    rng, features = np.random.default_rng(seed), {}
    for name, stream in system.config.streams.items():
        shape = items, stream.length, *system.shapes[name]
        values = rng.normal(size=shape).astype(np.float32)
        if stream.output == "pixels":  # blocks of colour, since all noise looks alike to a network
            blocks = rng.integers(2, size=(items, stream.length, 2, 2, 3), dtype=np.uint8)
            values = 255 * blocks.repeat(8, axis=2).repeat(8, axis=3)
        mask = np.arange(stream.length) <= np.arange(items)[:, None] % stream.length
        features[name] = Masked(values, mask)
    return features


def toy_batches(system, captions, stage=None, k=2):
    labels = stage and stage.labels and stage.labels(system.build(None), captions.by_item())
    return Batches(
        captions,
        Layout(
            2 * len(SCENES), k, system.config.text.max_length, by_item=bool(stage and stage.by_item)
        ),
        labels,
    )


def write_pictures(folder):
    """8 training, 3 validation and 5 test GIFs with captions. Returns overrides that name them."""
    from PIL import Image

    rng, videos, captions = np.random.default_rng(0), [], []
    (folder / "media").mkdir(parents=True)
    for split, count in {"train": 8, "validate": 3, "test": 5}.items():
        for number, scene in enumerate(SCENES[:count]):
            name = f"{split}{number}"
            first, *rest = map(Image.fromarray, draw_clip(*scene, "left", rng))
            first.save(
                folder / "media" / f"{name}.gif", save_all=True, append_images=rest, duration=100
            )
            videos.append({"video_id": name, "split": split})
            captions += [{"video_id": name, "caption": text} for text in sentences(*scene)]
    (folder / "captions.json").write_text(json.dumps({"videos": videos, "sentences": captions}))
    return [f"data.captions={folder / 'captions.json'}", f"data.media={folder / 'media'}"]


def read_log(run_folder):
    return [json.loads(line) for line in (run_folder / "metrics.jsonl").read_text().splitlines()]
