"""From settings to checked items with their features."""

from collections.abc import Collection
from dataclasses import dataclass

import msgspec
import xxhash
from msgspec.structs import replace

from jaxcap.cache import cache_root
from jaxcap.clip import Clip
from jaxcap.config import SPLITS, Config, Split, Stream
from jaxcap.data.corpus import Part
from jaxcap.data.dataset import Dataset, load_dataset
from jaxcap.data.problems import Kind, Problem, Skipped, report
from jaxcap.data.shapes import draw_data_set
from jaxcap.data.streams import Rows, StreamTable
from jaxcap.errors import UserError
from jaxcap.features.extractor import Extractor
from jaxcap.features.stored import extract
from jaxcap.shard import WHOLE, Shard
from jaxcap.vision.backbones import resolve_extraction
from jaxcap.vision.backbones.weights import RANDOM, weights_file

OUTSIDE = "outside"
UNDECODABLE = Kind("media that gives no features", "Repair or remove the file")


def digest(value: object) -> str:
    """A hash of plain data, the same on every machine."""
    return xxhash.xxh3_128_hexdigest(msgspec.json.encode(value, order="sorted"))


def extraction_digest(stream: Stream) -> str:
    """Names what a stream extracts, by its weights' content, whatever the device's precision."""
    return Extractor(replace(stream.extraction, precision="float32")).key


def feature_sources(config: Config) -> dict[str, str]:
    """For each stream, `OUTSIDE` or its extraction's digest."""
    return {
        name: OUTSIDE if name in config.data.features else extraction_digest(stream)
        for name, stream in config.streams.items()
    }


def download(config: Config) -> str:
    """Fetches every backbone's weights into the cache, and says where they are."""
    extracted = (s for name, s in config.streams.items() if name not in config.data.features)
    names = {
        str(resolve_extraction(replace(s.extraction, precision="float32")).weights)
        for s in extracted
    }
    lines = [f"{name}: {weights_file(name)}" for name in sorted(names - {RANDOM})]
    return "\n".join([*lines, "This config now needs no network."])


def check_data(config: Config, splits: Collection[Split] = SPLITS) -> Dataset:
    """Reads the captions and checks every item, before any long work."""
    data = config.data
    if not data.captions and data.synthetic:
        captions, clips = draw_data_set(cache_root(config.cache_dir) / "shapes-1")
        data = replace(data, captions=(str(captions),), media=(str(clips),))
    if not data.captions:
        raise UserError("no captions are given. Add data.captions=FILE and data.media=FOLDER.")

    def probe(clip: Clip) -> None:
        from jaxcap.vision import media  # outside features need no PyAV

        media.probe(clip)

    need_media = any(name not in data.features for name in config.streams)
    return load_dataset(
        data, cache_dir=config.cache_dir, need_media=need_media, probe=probe, splits=splits
    )


def split_digest(dataset: Dataset, splits: Collection[Split]) -> dict[str, str]:
    """Hashes of what these splits hold, wherever the files lie."""
    chosen = [i for i, item in enumerate(dataset.items) if item.split in splits]
    items = [dataset.items[i] for i in chosen]
    outside = {
        name: [xxhash.xxh3_64_hexdigest(rows[i].tobytes()) for i in chosen]
        for name, rows in dataset.features.items()
    }
    return {
        "captions": digest([(item.key, item.captions) for item in items]),
        "media": digest([dataset.clips[i][1:] for i in chosen] if dataset.clips else None),
        "features": digest(outside),
    }


@dataclass(frozen=True)
class Prepared:
    dataset: Dataset
    usable: list[int]  # positions in the data set
    sources: dict[str, tuple[Stream, Rows, dict[int, int]]]  # with each position's index in them
    skipped: list[Skipped]

    def part(self, *splits: Split) -> Part:
        chosen = [i for i in self.usable if self.dataset.items[i].split in splits]
        streams = {
            name: StreamTable(rows, [index[i] for i in chosen], stream)
            for name, (stream, rows, index) in self.sources.items()
        }
        return Part([self.dataset.items[i] for i in chosen], streams)


def prepare(
    config: Config, dataset: Dataset, splits: Collection[Split], shard: Shard = WHOLE
) -> Prepared:
    """Extracts the features that the store lacks, for a shard of these splits' items."""
    wanted = shard.of([i for i, item in enumerate(dataset.items) if item.split in splits])
    extractions = [s.extraction for n, s in config.streams.items() if n not in dataset.features]
    clips = [dataset.clips[i] for i in wanted] if dataset.clips else []
    stored = extract(extractions, clips, config.cache_dir)
    failures = {wanted[i]: str(error) for x in stored.values() for i, error in x.failures.items()}
    sources: dict[str, tuple[Stream, Rows, dict[int, int]]] = {
        name: (stream, dataset.features[name], {i: i for i in wanted})
        if name in dataset.features
        else (stream, stored[stream.extraction], {i: n for n, i in enumerate(wanted)})
        for name, stream in config.streams.items()
    }
    failed = [(dataset.items[i], reason) for i, reason in sorted(failures.items())]
    report(
        [Problem(UNDECODABLE, item.id, why) for item, why in failed], skip_bad=config.data.skip_bad
    )
    skipped = dataset.skipped + [Skipped(item.id, item.split, why) for item, why in failed]
    return Prepared(dataset, [i for i in wanted if i not in failures], sources, skipped)
