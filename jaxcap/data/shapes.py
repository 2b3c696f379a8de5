"""The quick start's data: short videos of a coloured shape in motion, with captions."""

import itertools
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
from jaxtyping import UInt8

COLOURS = {
    "red": (225, 45, 45),
    "green": (45, 200, 70),
    "blue": (60, 90, 240),
    "yellow": (235, 220, 50),
}
SHAPES = ("circle", "square", "triangle")
DIRECTIONS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
CLIPS_PER_CAPTION = {"train": 20, "validate": 1, "test": 2}
SIZE, FRAMES, TRAVEL = 64, 8, 24


def draw_clip(
    colour: str, shape: str, direction: str, rng: np.random.Generator
) -> UInt8[np.ndarray, "frames height width 3"]:
    """The shape's size, shade, path and background differ from clip to clip."""
    radius, heading = rng.uniform(10, 13), np.array(DIRECTIONS[direction])
    room = SIZE / 2 - radius - np.abs(heading) * TRAVEL / 2
    middle = SIZE / 2 + rng.uniform(-room, room)
    centres = middle + np.linspace(-0.5, 0.5, FRAMES)[:, None] * TRAVEL * heading
    x = np.arange(SIZE) - centres[:, 0, None, None]
    y = np.arange(SIZE)[:, None] - centres[:, 1, None, None]
    distance = {
        "circle": np.hypot(x, y) - radius,
        "square": np.maximum(np.abs(x), np.abs(y)) - radius,
        "triangle": np.maximum(y - radius, (2 * np.abs(x) - y - radius) / 5**0.5),
    }[shape]
    cover = np.clip(0.5 - distance, 0, 1)[..., None]
    paint, background = COLOURS[colour] + rng.uniform(-15, 15, 3), rng.uniform(10, 40)
    return (cover * paint + (1 - cover) * background).astype(np.uint8)


def write_video(path: Path, frames: UInt8[np.ndarray, "frames height width 3"]) -> None:
    import av

    with av.open(str(path), "w") as container:
        # x264's AVX-512 code would otherwise encode the same frames differently each time.
        options = {"crf": "18", "threads": "1", "x264-params": "cpu-independent=1"}
        stream = container.add_stream("libx264", rate=8, options=options)
        stream.codec_context.height, stream.codec_context.width = frames.shape[1:3]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())


def draw_data_set(folder: Path) -> tuple[Path, Path]:
    """The caption file, in MSR-VTT's layout, and the clips' folder. They are drawn only once."""
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=folder.parent))
        try:
            _draw_into(draft)
            if not folder.exists():  # another job may have been quicker
                draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return folder / "captions.json", folder / "clips"


def _draw_into(folder: Path) -> None:
    rng = np.random.default_rng(0)
    (folder / "clips").mkdir()
    videos, sentences = [], []
    for split, count in CLIPS_PER_CAPTION.items():
        scenes = list(itertools.product(COLOURS, SHAPES, DIRECTIONS)) * count
        for number, index in enumerate(rng.permutation(len(scenes))):
            name, scene = f"{split}{number:03}", scenes[int(index)]
            write_video(folder / "clips" / f"{name}.mp4", draw_clip(*scene, rng))
            videos.append({"video_id": name, "split": split})
            sentences.append({"video_id": name, "caption": "a {} {} moves {}".format(*scene)})
    (folder / "captions.json").write_text(json.dumps({"videos": videos, "sentences": sentences}))
