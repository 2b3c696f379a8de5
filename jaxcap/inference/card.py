"""An export's model card."""

import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tabulate import tabulate

from jaxcap import models
from jaxcap.config import Stream
from jaxcap.inference.formats import printable
from jaxcap.inference.trained import Trained
from jaxcap.metrics.result import LABELS
from jaxcap.preparation import OUTSIDE
from jaxcap.vision.backbones.catalog import BACKBONES
from jaxcap.vision.backbones.weights import RANDOM

_MARKUP = re.compile(r"[\\`*\[\]<>&|~#!$:@]|(?<![^\W_])_|_(?![^\W_])")
_FITS = {"crop": "central square", "squash": "whole frame"}


def published_weights(stream: Stream) -> str | None:
    """The Hugging Face name of a run's backbone, or `random`. None for a local file."""
    weights = stream.weights or BACKBONES[stream.backbone].weights
    return None if Path(weights).is_absolute() else weights


def model_card(trained: Trained, scores: dict[str, Any] | None) -> str:
    """Markdown that holds no path, id or caption from the training data."""
    config, name = trained.system.config, trained.system.config.model["name"]
    count = sum(trained.weights[key].size for key in trained.system.skeleton.parameters)
    if OUTSIDE in trained.sources.values():
        use = "It reads features from another program: pass `{stream: array}` to "
        use += "`jaxcap.load(FOLDER).caption`."
    else:
        use = "```sh\njaxcap caption --model FOLDER clip.mp4\n```"
    notes = {
        "It needs the Python module that defines it, which is not included.": (
            name not in models.names()
        ),
        "Its training had not finished when it was exported.": trained.unfinished is not None,
        "It started from another model, whose licence applies too.": config.train.init_from,
        "It started from word vectors, whose licence applies too.": config.text.word_vectors,
    }
    paragraphs = [
        f"# {_text(name)} captioning model",
        f"Exported by jaxcap {version('jaxcap')}. It has {count:,} parameters and "
        f"{len(trained.system.vocabulary.words):,} tokens, computes in {config.train.precision}, "
        f"and searches with a beam of {config.decode.beam_size}. `config.yaml` has its settings.",
        *(note for note, applies in notes.items() if applies),
        use,
        "## Inputs",
        _streams_table(trained),
        "This folder includes the backbones' weights, converted or fine-tuned. Their original "
        "licences still apply, as do the training data's terms: read them before you share it.",
        "## Scores",
        _scores_table(scores) if scores else "The model has not been scored on its test split.",
        "## Limits",
        "The model writes only words from its training captions, and can repeat whole ones. It "
        "gives a fluent caption for any input, even one unlike its training data.",
    ]
    return "\n\n".join(paragraphs) + "\n"


def _streams_table(trained: Trained) -> str:
    rows = []
    for name, stream in trained.system.config.streams.items():
        origin = ["none", "outside features", "", ""]
        if trained.sources[name] != OUTSIDE:
            picture = f"{_FITS[BACKBONES[stream.backbone].fit]} at {stream.size} px, RGB"
            origin = [stream.backbone, _origin(stream), picture, str(stream.frames or "all")]
        shape = " x ".join(map(str, (stream.length, *trained.system.shapes[name])))
        rows.append([_text(name), *origin, shape])
    return _table(rows, ["Stream", "Backbone", "Weights", "Picture", "Frames", "Tokens"])


def _origin(stream: Stream) -> str:
    weights = published_weights(stream)
    if weights is None:
        return "a file of the trainer's own"
    return weights if weights == RANDOM else f"{_text(weights)} on Hugging Face"


def _scores_table(scores: dict[str, Any]) -> str:
    keys = [key for key in LABELS if key in scores]
    table = _table([[f"{100 * scores[key]:.1f}" for key in keys]], [LABELS[key] for key in keys])
    counts = f"{scores['items_scored']:,} of the {scores['items_total']:,}"
    return f"On {counts} items of its test split:\n\n{table}"


def _table(rows: list[list[str]], headers: list[str]) -> str:
    return tabulate(rows, headers, "github", disable_numparse=True)


def _text(text: str) -> str:
    """A user's text, escaped so that Markdown shows it and does not act on it."""
    return _MARKUP.sub(r"\\\g<0>", printable(text))
