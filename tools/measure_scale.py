"""Trains on a generated feature store of COCO's scale and on a small one, and compares them.

It needs Linux, and 9 GB in the folder that it is given.
"""

import argparse
import json
import re
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from string import ascii_lowercase

import numpy as np

from jaxcap.config_files import load_config
from jaxcap.features.extractor import Extractor
from jaxcap.features.stored import item_key, open_store
from jaxcap.files import write_json
from jaxcap.preparation import check_data

CONFIG, ROWS, WORDS, WINDOWS = "msrvtt900/dfs_cm", 17, 2000, 25


def settings(folder: Path) -> list[str]:
    return [
        *(f"data.captions={folder}/captions.json", f"data.media={folder}/media"),
        *(f"cache_dir={folder}/cache", f"run_dir={folder}/run"),
        *("streams.appearance.weights=random", "train.steps=100000"),
    ]


def generate(folder: Path, items: int) -> None:
    """One-pixel images with 5 captions each, and random rows in the store in place of theirs."""
    rng, names = np.random.default_rng(0), [f"{item}.ppm" for item in range(items)]
    (folder / "media").mkdir(parents=True)
    for item, name in enumerate(names):
        (folder / "media" / name).write_bytes(b"P6 1 1 255 " + item.to_bytes(3))
    words = np.array(["".join(word) for word in rng.choice(list(ascii_lowercase), (WORDS, 6))])
    texts = [" ".join(rng.choice(words, size)) for size in rng.integers(8, 14, 5 * items)]
    # A hyphen in every tenth caption sends it through the tokeniser's slow rules.
    texts[::10] = [text.replace(" ", "-", 1) for text in texts[::10]]
    captions = [{"image_id": row // 5, "caption": text} for row, text in enumerate(texts)]
    images = [{"id": item, "file_name": name} for item, name in enumerate(names)]
    write_json(folder / "captions.json", {"images": images, "annotations": captions})
    config = load_config(CONFIG, settings(folder))
    extractor = Extractor(config.streams["appearance"].extraction)
    rows = rng.standard_normal((1000 + ROWS, *extractor.row_shape)).astype(extractor.dtype)
    open_store(extractor, config.cache_dir).add(
        (item_key(clip), rows[n % 1000 :][:ROWS]) for n, clip in enumerate(check_data(config).clips)
    )


def measure(folder: Path) -> str:
    shutil.rmtree(folder / "run", ignore_errors=True)
    log, start, first, peak, lines = folder / "run/metrics.jsonl", time.monotonic(), 0.0, 0, []
    command = [sys.executable, "-m", "jaxcap.train", "--config", CONFIG, *settings(folder)]
    with subprocess.Popen(command) as process:
        while len(lines) < WINDOWS:
            time.sleep(0.1)
            if process.poll() is not None:
                raise RuntimeError("training failed")
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(r"RssAnon:\s+(\d+)", status))])
            lines = log.read_text().split("\n")[:-1] if log.exists() else []
            first = first or bool(lines) * (time.monotonic() - start)
        process.terminate()
    rate = statistics.median(json.loads(line)["captions_per_second"] for line in lines)
    size = sum(path.stat().st_size for path in folder.glob("cache/features/*/*.rows"))
    return (
        f"store {size / 1e9:.2f} GB, first 10 steps after {first:.0f} s, "
        f"anonymous memory {peak * 1024 / 1e9:.2f} GB, {rate:.0f} captions/s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the generated data, which is kept")
    root = parser.parse_args().folder.absolute()
    for items in (2_000, 120_000):
        if not (folder := root / str(items)).exists():
            generate(folder, items)
        print(f"{items:,} items: {measure(folder)}", flush=True)


if __name__ == "__main__":
    main()
