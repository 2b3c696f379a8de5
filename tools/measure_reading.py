"""Measures reading 600,000 captions in each layout: python tools/measure_reading.py FOLDER

Writes its files into FOLDER once, then reads each in a process of its own.
"""

import csv
import json
import random
import subprocess
import sys
import time
from pathlib import Path

import openpyxl

ITEMS, CAPTIONS_EACH = 120_000, 5
FILES = ("coco.json", "karpathy.json", "table.csv", "lines.txt", "table.xlsx")
READ = """
import re, sys, time
from jaxcap.data.captions import read_captions
count = sum(len(item.captions) for item in read_captions(sys.argv[1:]))
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(f"{count:,} captions, {int(peak) / 1024:.0f} MB, CPU {time.process_time():.1f} s", end="")
"""


def write_files(folder):
    rng, words = random.Random(0), [f"w{i}" for i in range(9000)]
    names = [f"COCO_train2014_{i:012}.jpg" for i in range(ITEMS)]
    texts = [[" ".join(rng.choices(words, k=10)) for _ in range(CAPTIONS_EACH)] for _ in names]
    rows = [(i, text) for i in range(ITEMS) for text in texts[i]]
    rng.shuffle(rows)
    coco = {
        "images": [{"id": i, "file_name": name} for i, name in enumerate(names)],
        "annotations": [{"image_id": i, "id": n, "caption": t} for n, (i, t) in enumerate(rows)],
    }
    (folder / "coco.json").write_text(json.dumps(coco))
    images = [
        {"cocoid": i, "filename": name, "split": "train"}
        | {"sentences": [{"raw": t, "tokens": t.split(), "imgid": i} for t in texts[i]]}
        for i, name in enumerate(names)
    ]
    (folder / "karpathy.json").write_text(json.dumps({"images": images}))
    (folder / "lines.txt").write_text("".join(f"{names[i]}#0\t{t}\n" for i, t in rows))
    table = [("file", "caption", "split"), *((names[i], text, "train") for i, text in rows)]
    with (folder / "table.csv").open("w", newline="") as file:
        csv.writer(file).writerows(table)
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in table:
        sheet.append(row)
    book.save(folder / "table.xlsx")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    if not all((folder / name).exists() for name in FILES):
        write_files(folder)
    for name in FILES:
        print(f"{name}: ", end="", flush=True)
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", READ, folder / name], check=True)
        print(f", wall {time.perf_counter() - start:.1f} s")
