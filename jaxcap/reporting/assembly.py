"""From runs to a report's content."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from pathlib import PureWindowsPath

import numpy as np
from msgspec.structs import replace

from jaxcap.data.dataset import Dataset
from jaxcap.data.item import parse_split
from jaxcap.devices import cache_compilations
from jaxcap.errors import UserError, listing
from jaxcap.inference.evaluation import splits_of
from jaxcap.metrics.tokenizer import detokenize, tokenize
from jaxcap.preparation import check_data
from jaxcap.reporting.content import Attention, Caption, Entry, Picture, Report, RunSummary
from jaxcap.reporting.curves import read_curves
from jaxcap.reporting.explanation import aligned_streams, explain
from jaxcap.reporting.outcome import Outcome, find_outcome
from jaxcap.reporting.pictures import make_pictures
from jaxcap.reporting.placement import on_frames, on_tokens
from jaxcap.run import Run

_FREE = re.compile(r"(data|decode)(\..*)?|cache_dir|streams\.[^.]+\.weights")


def assemble(runs: Sequence[Run], split: str, overrides: Sequence[str], most_items: int) -> Report:
    """Evaluates the runs that need it. The scores cover the whole split, whatever `most_items`."""
    try:
        split = "all" if split == "all" else parse_split(split) or "test"
    except ValueError as error:
        raise UserError(f"--split: {error}, or all.") from error
    keys = [text.partition("=")[0] for text in overrides]
    if fixed := [key for key in keys if not _FREE.fullmatch(key)]:
        raise UserError(f"{listing(fixed)} cannot change after training; decode.* and data.* can.")
    datasets = [check_data(run.config(overrides), splits_of(split)) for run in runs]
    _check_comparable(runs, datasets, split)
    cache_compilations(runs[0].config(overrides).cache_dir)
    pairs = zip(runs, datasets, strict=True)
    outcomes = [find_outcome(run, dataset, split, overrides) for run, dataset in pairs]

    dataset = next((dataset for dataset in datasets if dataset.clips), datasets[0])
    items = {item.key: item for item in dataset.items}
    clips = dict(zip(items, dataset.clips or (), strict=False))
    common = [key for key in items if all(key in outcome.cider for outcome in outcomes)]
    shown = spread({key: sum(o.cider[key] for o in outcomes) for key in common}, most_items)
    pictures = make_pictures([clips[key] for key in shown]) if clips else [None] * len(shown)
    by_run = [list(_captions(outcome, shown, pictures)) for outcome in outcomes]
    paths = [key for key in items if PureWindowsPath(key).root]  # reads either kind of slash
    hidden = dict(zip(paths, short_names(paths), strict=True))
    files = {key: clip.path.name for key, clip in clips.items()}
    entries = [
        Entry(hidden.get(key, key), files.get(key, ""), picture, [*items[key].captions], captions)
        for key, picture, *captions in zip(shown, pictures, *by_run, strict=True)
    ]
    names = short_names([str(run.folder.resolve()) for run in runs])
    summaries = [_summary(*each, hidden) for each in zip(names, runs, outcomes, strict=True)]
    return Report(split, len(common), summaries, entries)


def spread(scores: Mapping[str, float], most: int) -> list[str]:
    """At most `most` keys, at evenly spaced ranks from the worst to the best, in their order."""
    ranked = sorted(scores, key=scores.__getitem__)
    ranks = np.linspace(0, len(ranked) - 1, min(most, len(ranked))).round().astype(int)
    chosen = {ranked[rank] for rank in ranks}
    return [key for key in scores if key in chosen]


def short_names(paths: Sequence[str]) -> list[str]:
    """Each path's last part. Namesakes get their parent's too, and then a number."""
    parts = [re.split(r"[/\\]", path) for path in paths]
    lasts = Counter(each[-1] for each in parts)
    names = ["/".join(each[-2 if lasts[each[-1]] > 1 else -1 :]).lstrip("/") for each in parts]
    counts = Counter(names)
    return [f"{name} ({n})" if counts[name] > 1 else name for n, name in enumerate(names, 1)]


def pieces(caption: str, words: Sequence[str]) -> list[str]:
    """Cuts a caption as it is written into one piece for each of its tokens."""
    ends = accumulate((len(detokenize(words[:n])) for n in range(1, len(words))), max)
    return [caption[start:end] for start, end in pairwise([0, *ends, len(caption)])]


def _check_comparable(runs: Sequence[Run], datasets: Sequence[Dataset], split: str) -> None:
    first = datasets[0]
    if not first.items:
        raise UserError(f"the data has no {split} split. Choose another with --split, or `all`.")
    media = next((dataset.clips for dataset in datasets if dataset.clips), [])
    for run, dataset in zip(runs, datasets, strict=True):
        ours, theirs = ({i.key: sorted(i.captions) for i in d.items} for d in (dataset, first))
        what, keys = "items", sorted(ours.keys() ^ theirs.keys())
        if not keys:
            what, keys = "references", [key for key in ours if ours[key] != theirs[key]]
        if not keys and dataset.clips:
            clips = zip(ours, dataset.clips, media, strict=True)
            what, keys = "media", [key for key, one, other in clips if one[1:] != other[1:]]
        if keys:
            raise UserError(
                f"{run.folder} and {runs[0].folder} have different {what} in the {split} split: "
                f"{listing(keys, 3)}. Make a report for each, or give all runs the same data "
                "with data.captions=FILE and data.media=FOLDER."
            )


def _summary(name: str, run: Run, outcome: Outcome, hidden: Mapping[str, str]) -> RunSummary:
    model, decode = outcome.system.config.model["name"], outcome.system.config.decode
    about = f"{model}, beam {decode.beam_size}" if decode.method == "beam" else f"{model}, sampled"
    if outcome.unfinished is not None:
        about += f", unfinished: checkpoint {outcome.unfinished}"
    notes = outcome.scores.notes
    for path in sorted(hidden, key=len, reverse=True):  # a note may list ids
        notes = [note.replace(path, hidden[path]) for note in notes]
    curves = read_curves(run.folder / "metrics.jsonl")
    judged_by = {
        stage.name: f"validation_{stage.assessment.metric if stage.assessment else 'cider'}"
        for stage in outcome.system.stages()
    }
    return RunSummary(name, about, replace(outcome.scores, notes=notes), curves, judged_by)


def _captions(
    outcome: Outcome, keys: Sequence[str], pictures: Sequence[Picture | None]
) -> Iterator[Caption]:
    system, part = outcome.system, outcome.part
    position = {item.key: index for index, item in enumerate(part.items)}
    captions = [tokenize(outcome.captions[key]) for key in keys]
    explanations = explain(system, outcome.weights, part, [position[k] for k in keys], captions)
    aligned = aligned_streams(system)

    def placed(name: str, weights: np.ndarray, item: int, picture: Picture | None) -> Attention:
        source = aligned.get(name, name)
        table = None if source in system.config.data.features else part.streams.get(source)
        if picture is None or table is None or table.stream.output == "objects":
            return on_tokens(name, weights)
        stored = table.source[table.indices[item]].shape
        return on_frames(name, weights, table.stream, stored, picture.frames)

    for key, picture, words, found in zip(keys, pictures, captions, explanations, strict=True):
        attention = [
            placed(name, weights, position[key], picture)
            for name, weights in found.attention.items()
            if words and weights.shape[1] > 1  # a lone token always has all the attention
        ]
        text, score = outcome.captions[key], round(outcome.cider[key], 4)
        yield Caption(pieces(text, words), score, attention, found.tags)
