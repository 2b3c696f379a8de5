import subprocess
import sys
import tracemalloc

import msgspec
import numpy as np
import pytest
import xxhash
from PIL import Image

from jaxcap.clip import Clip
from jaxcap.config import Extraction, Stream
from jaxcap.data.shapes import write_video
from jaxcap.errors import UserError
from jaxcap.features import passes
from jaxcap.features.extractor import Extractor
from jaxcap.features.network import Network
from jaxcap.features.stored import extract as extract_all
from jaxcap.vision.backbones import load_backbone, save_backbone
from jaxcap.vision.backbones.catalog import outline_backbone
from jaxcap.vision.media import MediaError

TINY = Extraction("tiny", size=32)


def tiny(**changes):
    return msgspec.structs.replace(TINY, **changes)


def extract(extraction, clips, folder):
    return extract_all([extraction], clips, folder)[extraction]


def noise(frames, seed=0):
    return np.random.default_rng(seed).integers(256, size=(frames, 32, 48, 3), dtype=np.uint8)


def clip_of(path, *span):
    return Clip(path, *span, digest=xxhash.xxh3_128_hexdigest(path.read_bytes()))


@pytest.fixture(scope="module")
def extractor():
    return Extractor(TINY)


@pytest.fixture
def clips(tmp_path):
    """A video of 16 frames, a broken file and an image."""
    write_video(tmp_path / "a.mp4", noise(16))
    (tmp_path / "b.mp4").write_text("not a video")
    Image.fromarray(noise(1)[0]).save(tmp_path / "c.png")
    return [clip_of(tmp_path / name) for name in ("a.mp4", "b.mp4", "c.png")]


def test_settings_are_resolved():
    resolved = Extractor(Stream(length=3)).extraction
    assert type(resolved) is Extraction
    assert resolved.weights == "microsoft/resnet-50"
    assert resolved.precision in ("float32", "bfloat16")


@pytest.mark.parametrize(
    ("extraction", "message"),
    [
        (Extraction("resnet51"), "Choose from resnet18"),
        (Extraction("detr"), "Use objects"),
        (Extraction("vgg16", size=128), "`size` to 224"),
    ],
)
def test_impossible_settings_name_the_cure(extraction, message):
    with pytest.raises(UserError, match=message):
        Extractor(extraction)


def test_results_come_in_order_with_errors_in_their_place(extractor, clips):
    video, broken, image, array, wrong = extractor.run([*clips, noise(1)[0], np.zeros((4, 4))])
    assert video.shape == (16, *extractor.row_shape)
    assert video.dtype == np.float16
    assert isinstance(broken, MediaError)
    assert "b.mp4" in str(broken)
    np.testing.assert_array_equal(image, array, strict=True)
    assert "uint8" in str(wrong)


def test_rows_do_not_depend_on_the_batch(extractor):
    videos = [noise(frames, seed=frames) for frames in (1, 150, 7, 60)]
    for video, together in zip(videos, extractor.run(videos), strict=True):
        np.testing.assert_array_equal(together, next(extractor.run([video])))


def test_rows_are_the_backbones_output_on_the_stored_pixels(clips):
    (pixels,) = Extractor(tiny(output="pixels", frames=4)).run(clips[:1])
    settings = tiny(output="grid", frames=4, precision="float32")
    (grid,) = Extractor(settings).run(clips[:1])
    assert (pixels.shape, pixels.dtype, grid.shape) == ((4, 32, 32, 3), np.uint8, (4, 16, 128))
    np.testing.assert_allclose(grid, load_backbone(settings)(pixels), rtol=1e-3, atol=1e-5)


def test_pixels_need_no_weights(clips, tmp_path):
    stored = extract(Extraction(weights="no/such-model", output="pixels"), clips[2:], tmp_path)
    assert stored[0].shape == (1, 224, 224, 3)


def test_memory_does_not_grow_with_a_videos_length(tmp_path, monkeypatch):
    monkeypatch.setattr(passes, "_BYTES_AHEAD", 0)
    write_video(tmp_path / "long.mp4", np.zeros((3000, 32, 32, 3), np.uint8))
    extractor = Extractor(tiny(size=64))
    next(extractor.run([noise(1)]))
    extractor._pass._network.threads = 2
    tracemalloc.start()
    (rows,) = extractor.run([Clip(tmp_path / "long.mp4")])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(rows) == 3000
    assert peak < 3000 * 64 * 64 * 3 / 2


def test_saved_weights_give_the_same_rows_and_a_key_of_their_content(extractor, tmp_path):
    for name in ("a", "b"):
        extractor.save_weights(tmp_path / name)
    first, second = (Extractor(tiny(weights=str(tmp_path / name))) for name in ("a", "b"))
    assert first.key == second.key
    np.testing.assert_array_equal(next(first.run([noise(2)])), next(extractor.run([noise(2)])))


def test_features_that_overflow_are_refused_and_other_weights_have_another_key(extractor, tmp_path):
    backbone = load_backbone(TINY)
    backbone.convs[-1].bias[...] += 1e6
    save_backbone(backbone, tmp_path / "large")
    extractor.save_weights(tmp_path / "plain")
    large, plain = (Extractor(tiny(weights=str(tmp_path / name))) for name in ("large", "plain"))
    assert "not finite" in str(next(large.run([noise(1)])))
    assert large.key != plain.key


def test_every_setting_is_part_of_the_key():
    changes = [{}, {"size": 64}, {"frames": 2}, {"output": "grid"}, {"precision": "bfloat16"}]
    keys = {Extractor(tiny(**{"precision": "float32", **change})).key for change in changes}
    assert len(keys) == len(changes)


def test_the_store_holds_what_the_extractor_gives(extractor, clips, tmp_path):
    clips.append(clip_of(clips[0].path, 0.5, 1))
    stored = extract(TINY, clips, tmp_path)
    assert (len(stored), list(stored.failures)) == (4, [1])
    np.testing.assert_array_equal(stored[0], next(extractor.run(clips[:1])), strict=True)
    np.testing.assert_array_equal(stored[3], stored[0][4:8])
    with pytest.raises(MediaError, match=r"b\.mp4"):
        stored[1]


def test_only_missing_content_is_extracted(clips, tmp_path, monkeypatch):
    video, _, image = clips
    first = extract(TINY, [video], tmp_path)
    moved = video._replace(path=tmp_path / "gone.mp4")
    second = extract(TINY, [image, moved, image], tmp_path)
    assert not second.failures
    np.testing.assert_array_equal(second[1], first[0])
    monkeypatch.delattr(passes, "load_backbone")
    assert extract(TINY, [moved, image], tmp_path).key == first.key


def test_a_vector_and_its_grid_come_from_one_pass(clips, tmp_path, monkeypatch):
    wanted = [TINY, tiny(frames=2), tiny(output="grid"), tiny(output="pixels")]
    alone = {x: extract(x, clips, tmp_path / "alone") for x in wanted}
    extract(TINY, clips[:1], tmp_path / "together")  # one of the two stores has a start
    runs, original = [], passes.Pass.run
    monkeypatch.setattr(passes.Pass, "run", lambda *args: runs.append(1) or original(*args))
    together = extract_all(wanted, clips, tmp_path / "together")
    assert len(runs) == 3
    for extraction, stored in together.items():
        assert (stored.key, list(stored.failures)) == (alone[extraction].key, [1])
        for index in (0, 2):
            np.testing.assert_allclose(stored[index], alone[extraction][index], rtol=2e-3)


def test_a_second_output_does_not_repeat_the_network():
    def flops(*others):
        network = Network(load_backbone(TINY), 32, others)
        program = network._forward.lower(network._weights[0], np.zeros((2, 32, 32, 3), np.uint8))
        return program.compile().cost_analysis()["flops"]

    assert flops(outline_backbone(tiny(output="grid"))) < 1.2 * flops()


def test_every_device_is_used_and_pyav_is_not_needed_for_arrays(tmp_path):
    code = """
import sys, jax, numpy as np
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 3)
sys.modules["av"] = None
from jaxcap.config import Extraction
from jaxcap.features.extractor import Extractor
from jaxcap.features.network import Network
used, call = set(), Network.__call__
Network.__call__ = lambda self, inputs, device: used.add(device) or call(self, inputs, device)
extractor = Extractor(Extraction("tiny", size=32, precision="float32"))
np.save(sys.argv[1], next(extractor.run([np.load(sys.argv[1])])))
assert used == {0, 1, 2}
"""
    np.save(tmp_path / "clip.npy", noise(300))
    subprocess.run([sys.executable, "-c", code, tmp_path / "clip.npy"], check=True)
    (expected,) = Extractor(tiny(precision="float32")).run([noise(300)])
    np.testing.assert_allclose(np.load(tmp_path / "clip.npy"), expected, rtol=2e-3, atol=1e-4)
