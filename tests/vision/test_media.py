import os
import struct
import subprocess
import sys
import zlib
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from jaxcap.clip import Clip
from jaxcap.vision import media
from jaxcap.vision.frames import array_pictures, to_square
from jaxcap.vision.media import MediaError, decode, duration, probe

RED, WHITE = (220, 30, 30), (255, 255, 255)


def counting(count):
    """Grey frames whose brightness tells their number."""
    return [np.full((32, 48, 3), 8 + 6 * i, np.uint8) for i in range(count)]


def numbers(clip, frames=None):
    return [round((np.asarray(p).mean() - 8) / 6) for p in decode(clip, frames)]


def marked():
    """A wide picture that differs from each of its turns and mirror images."""
    picture = np.full((32, 48, 3), 128, np.uint8)
    picture[:16, :16] = RED
    return picture


def write(path, frames, codec="libx264", *, times=None, prepare=None, container=None, **settings):
    """Writes 10 frames a second, or at `times` in tenths of a second."""
    with av.open(str(path), "w", options=container or {}) as file:
        stream = file.add_stream(codec, rate=10)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        defaults = {"pix_fmt": "yuv420p", "gop_size": 8, "bit_rate": 10**6}
        for name, value in (defaults | settings).items():
            setattr(stream.codec_context, name, value)
        if prepare:
            prepare(stream)
        for time, pixels in zip(times or range(len(frames)), frames, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24" if pixels.shape[2] == 3 else "rgba")
            frame = frame.reformat(
                format=stream.codec_context.pix_fmt,
                dst_colorspace="ITU709" if settings.get("colorspace") == 1 else None,
                dst_color_range=settings.get("color_range"),
            )
            frame.pts, frame.time_base = time, Fraction(1, 10)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def only_picture(path):
    (picture,) = decode(Clip(path))
    assert picture.mode == "RGB"
    return np.asarray(picture)


def assert_alike(picture, expected, tolerance=4):
    expected = np.broadcast_to(expected, picture.shape) if np.ndim(expected) < 3 else expected
    assert picture.shape == expected.shape
    assert np.abs(picture.astype(int) - expected).mean() < tolerance


CONTAINERS = [
    ("mp4", "libx264"),
    ("mov", "mpeg4"),
    ("webm", "libvpx-vp9"),
    ("mkv", "libx264"),
    ("avi", "mpeg4"),
    ("ts", "libx264"),
    ("flv", "libx264"),
]


@pytest.mark.parametrize(("suffix", "codec"), CONTAINERS)
def test_frames_segments_and_samples_are_the_same_in_every_container(tmp_path, suffix, codec):
    path = write(tmp_path / f"a.{suffix}", counting(40), codec)
    probe(Clip(path))
    assert duration(path) == pytest.approx(4, abs=0.25)
    assert numbers(Clip(path)) == list(range(40))
    assert numbers(Clip(path, 1.9, 2.4)) == [19, 20, 21, 22, 23]
    assert numbers(Clip(path, 0.1, 0.3)) == [1, 2]
    assert numbers(Clip(path, 3.7)) == [37, 38, 39]
    assert numbers(Clip(path, None, 0.2)) == [0, 1]
    assert numbers(Clip(path, 1, 3), frames=4) == [12, 17, 22, 27]
    assert numbers(Clip(path), frames=4) == pytest.approx([5, 15, 25, 35], abs=2)


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [("mpg", "mpeg2video"), ("wmv", "wmv2"), ("ogv", "libvpx"), ("3gp", "mpeg4")],
)
def test_older_formats_decode(tmp_path, suffix, codec):
    path = write(tmp_path / f"a.{suffix}", counting(40), codec)
    assert numbers(Clip(path)) == list(range(40))
    assert numbers(Clip(path, 1.9, 2.2)) == [19, 20, 21]


def test_a_heic_file_is_not_taken_for_a_video(tmp_path):
    path = write(tmp_path / "a.mp4", counting(1), container={"brand": "heic"})
    assert_refused(path, "HEIC")


def test_an_avi_with_reordered_frames_is_sampled_in_order(tmp_path):
    path = write(tmp_path / "a.avi", counting(40), max_b_frames=2)
    assert numbers(Clip(path)) == list(range(40))
    assert numbers(Clip(path), frames=4) == pytest.approx([5, 15, 25, 35], abs=2)


@pytest.mark.parametrize("count", [1, 3, 8])
def test_a_short_clip_gives_each_frame_once(tmp_path, count):
    path = write(tmp_path / "a.mp4", counting(count))
    assert numbers(Clip(path), frames=8) == list(range(count))


def test_a_variable_frame_rate_is_sampled_by_time(tmp_path):
    path = write(tmp_path / "a.mkv", counting(8), times=[0, 1, 2, 3, 4, 20, 30, 39])
    assert numbers(Clip(path)) == list(range(8))
    assert numbers(Clip(path), frames=4) == [4, 5, 6]
    assert numbers(Clip(path, 1.0, 1.5)) == [4]


def test_a_recording_that_states_no_duration_is_measured(tmp_path):
    path = write(tmp_path / "a.webm", counting(40), "libvpx-vp9", container={"live": "1"})
    with av.open(path) as file:
        assert file.duration is None
    assert duration(path) == pytest.approx(4)
    assert numbers(Clip(path), frames=4) == [5, 15, 25, 35]
    assert numbers(Clip(path, 2, 2.2)) == [20, 21]


@pytest.mark.parametrize(("start", "end"), [(1, None), (2, 1), (-1, 1), (np.nan, 1), (1e30, None)])
def test_a_segment_outside_the_video_is_refused(tmp_path, start, end):
    with pytest.raises(MediaError, match=r"a\.mp4.*`start`"):
        probe(Clip(write(tmp_path / "a.mp4", counting(10)), start, end))


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_a_phone_video_comes_out_upright(tmp_path, turns, mirrored):
    def prepare(stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)

    picture = only_picture(write(tmp_path / "a.mp4", [marked()], prepare=prepare))
    turned = np.rot90(marked(), turns)
    assert_alike(picture, turned[:, ::-1] if mirrored else turned)


@pytest.mark.parametrize(
    "settings",
    [
        {"pix_fmt": "yuv420p10le"},
        {"pix_fmt": "yuv420p10le", "color_primaries": 9, "color_trc": 18},
        {"pix_fmt": "yuv444p"},
        {"colorspace": 1},
        {"color_range": 2},
        {"color_range": 2, "pix_fmt": "yuv420p10le"},
    ],
    ids=["10-bit", "HLG", "4:4:4", "BT.709", "full range", "10-bit full range"],
)
def test_colours_survive_each_pixel_format(tmp_path, settings):
    path = write(tmp_path / "a.mp4", [np.full((32, 48, 3), RED, np.uint8)], **settings)
    assert_alike(only_picture(path), RED)


def test_non_square_pixels_get_their_displayed_shape(tmp_path):
    path = write(tmp_path / "a.mp4", [marked()], sample_aspect_ratio=Fraction(2))
    assert_alike(only_picture(path), marked()[::2], tolerance=6)


def test_a_gif_is_a_video(tmp_path):
    first, *rest = map(Image.fromarray, counting(10))
    first.save(tmp_path / "a.gif", save_all=True, append_images=rest, duration=200)
    assert duration(tmp_path / "a.gif") == pytest.approx(2)
    assert numbers(Clip(tmp_path / "a.gif")) == list(range(10))
    assert numbers(Clip(tmp_path / "a.gif", 1, 1.4)) == [5, 6]


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
def test_an_image_follows_its_exif_orientation(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(marked()).save(tmp_path / f"a.{suffix}", exif=exif, quality=95)
    assert_alike(only_picture(tmp_path / f"a.{suffix}"), np.rot90(marked(), -1))
    assert duration(tmp_path / f"a.{suffix}") is None


@pytest.mark.parametrize(
    ("name", "mode", "colour", "expected"),
    [
        ("a.png", "L", 90, 90),
        ("a.png", "1", 1, WHITE),
        ("a.png", "I;16", 90 * 257, 90),
        ("a.tiff", "I;16B", 90 * 257, 90),
        ("a.pgm", "I;16", 90 * 257, 90),
        ("a.tiff", "F", 90 / 255, 90),
        ("a.jpg", "CMYK", (35, 225, 225, 0), RED),
        ("a.png", "RGBA", (0, 0, 0, 0), WHITE),
        ("a.png", "LA", (0, 128), 127),
        ("a.gif", "RGBA", (0, 0, 0, 0), WHITE),
        ("a.gif", "RGB", RED, RED),
        ("a.bmp", "P", RED, RED),
        ("a.avif", "RGB", RED, RED),
    ],
)
def test_every_image_mode_becomes_rgb(tmp_path, name, mode, colour, expected):
    Image.new(mode, (16, 16), colour).save(tmp_path / name)
    probe(Clip(tmp_path / name))
    assert_alike(only_picture(tmp_path / name), expected)


@pytest.mark.parametrize(
    "name", [b"-a.mp4", b"concat:b.mp4", b"pipe:0", b"%03d.png", b"caf\xe9.mp4", b"no suffix"]
)
def test_a_name_is_only_a_name(tmp_path, monkeypatch, name):
    write(tmp_path / "b.mp4", counting(1))
    path = write(tmp_path / "a.mp4", counting(3)).rename(tmp_path / os.fsdecode(name))
    monkeypatch.chdir(tmp_path)
    assert numbers(Clip(path.relative_to(tmp_path))) == [0, 1, 2]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.mp4", "ffconcat version 1.0\nfile other.ts\n"),
        ("a.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST\n"),
    ],
)
def test_a_playlist_cannot_open_another_file(tmp_path, monkeypatch, name, text):
    write(tmp_path / "other.ts", counting(10))
    (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    with av.open(name) as unguarded:
        assert next(unguarded.decode(video=0)).width == 48
    with pytest.raises(MediaError, match=name):
        probe(Clip(tmp_path / name))


def assert_refused(path, reason):
    for read in (probe, numbers):
        with pytest.raises(MediaError, match=reason) as error:
            read(Clip(path))
        assert path.name in str(error.value)


@pytest.mark.parametrize("name", ["a.mp4", "faststart.mp4", "a.mkv", "a.avi", "a.jpg", "a.png"])
def test_a_truncated_file_is_refused(tmp_path, name):
    path = tmp_path / name
    noise = np.random.default_rng(0).integers(256, size=(30, 32, 48, 3), dtype=np.uint8)
    if path.suffix in (".jpg", ".png"):
        Image.fromarray(noise[0]).save(path)
    else:
        write(path, noise, container={"movflags": "faststart"} if "fast" in name else None)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert_refused(path, "cut short|cannot be read")


def test_files_that_hold_no_picture_are_refused(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "page.jpg").write_text("<html>Not found</html>")
    os.mkfifo(tmp_path / "pipe.mp4")
    with av.open(tmp_path / "sound.mp4", "w") as file:
        stream = file.add_stream("aac", rate=8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.float32), "fltp", "mono")
        silence.sample_rate = 8000
        file.mux([*stream.encode(silence), *stream.encode()])
    assert_refused(tmp_path / "empty.mp4", "cannot be read")
    assert_refused(tmp_path / "page.jpg", "cannot be read")
    assert_refused(tmp_path / "pipe.mp4", "not a file")
    assert_refused(tmp_path / "absent.mp4", "not a file")
    assert_refused(tmp_path / "sound.mp4", "no video")


def test_an_error_can_be_printed_whatever_the_name(tmp_path):
    with pytest.raises(MediaError) as error:
        probe(Clip(tmp_path / os.fsdecode(b"caf\xe9.mp4")))
    assert b"caf" in str(error.value).encode()


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12_500, 100_000])
def test_a_huge_image_is_refused_by_its_header(tmp_path, side):
    Image.new("RGB", (1, 1)).save(tmp_path / "a.png")
    data = bytearray((tmp_path / "a.png").read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    assert_refused(tmp_path / "a.png", "more than 150,000,000 pixels")


@pytest.mark.parametrize(("suffix", "codec"), CONTAINERS)
def test_a_video_past_the_pixel_limit_is_refused(tmp_path, monkeypatch, suffix, codec):
    monkeypatch.setattr(media, "MAX_VIDEO_PIXELS", 1000)
    assert_refused(write(tmp_path / f"a.{suffix}", counting(9), codec), "more than 1,000 pixels")


def test_a_huge_gif_is_refused_by_its_header(tmp_path):
    Image.new("RGB", (1, 1)).save(tmp_path / "a.gif")
    data = bytearray((tmp_path / "a.gif").read_bytes())
    data[6:10] = struct.pack("<HH", 15_000, 15_000)
    (tmp_path / "a.gif").write_bytes(data)
    assert_refused(tmp_path / "a.gif", "more than 40,000,000 pixels")


def test_cropping_keeps_the_centre_and_squashing_keeps_everything():
    picture = Image.fromarray(marked())
    np.testing.assert_array_equal(to_square(picture, 32, "crop"), marked()[:, 8:40])
    assert (to_square(picture, 24, "squash")[..., 0] > 174).sum() == 12 * 8


def test_an_array_is_sampled_like_a_file(tmp_path):
    sampled = array_pictures(np.stack(counting(30)), 7)
    expected = numbers(Clip(write(tmp_path / "a.mp4", counting(30))), frames=7)
    assert [(frame[0, 0, 0] - 8) // 6 for frame in sampled] == expected


def test_decoding_and_the_store_import_no_jax():
    code = "import sys, jaxcap.vision.media, jaxcap.data.store; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_real_clips_decode_in_full(real_data):
    for path in sorted((real_data / "msvd" / "clips").iterdir()):
        probe(Clip(path))
    assert len(list(decode(Clip(path), frames=8))) == 8
