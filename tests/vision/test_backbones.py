import re
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from flax import nnx

from jaxcap.config import Extraction
from jaxcap.errors import UserError
from jaxcap.features.extractor import Extractor
from jaxcap.features.network import Network
from jaxcap.vision.backbones import layers, load_backbone, save_backbone
from jaxcap.vision.backbones.catalog import BACKBONES, outline_backbone
from jaxcap.vision.backbones.detr import DETR
from jaxcap.vision.backbones.resnet import ResNet, Shape
from jaxcap.vision.backbones.vgg import VGG16
from jaxcap.vision.backbones.videomae import BASE, VideoMAE
from jaxcap.vision.backbones.vit import DINOV2_SMALL, SIGLIP_BASE, DINOv2, SigLIP
from tools.benchmarks import torch_backbones

SMALL = Shape((2, 1))


def random_pixels(*shape):
    return np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)


def reference_output(model, pixels):
    scaled = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.inference_mode():
        return model(torch.tensor(scaled).float().movedim(-1, -3))


def error(ours, theirs):
    assert ours.shape == theirs.shape
    return np.linalg.norm(np.asarray(ours) - np.asarray(theirs)) / np.linalg.norm(theirs)


def apply(extraction, pixels):
    graph, state = nnx.split(load_backbone(extraction))
    return jax.jit(lambda state: nnx.merge(graph, state)(pixels))(state)


def scrambled(model):
    """Gives every tensor a value of its own, so that a swapped or skipped one shows."""
    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if tensor.ndim > 1:
            tensor.normal_(0, (1.5 / tensor[0].numel()) ** 0.5)
        elif name.endswith(("weight", "running_var")):
            tensor.uniform_(0.5, 1.5)
        elif tensor.ndim:
            tensor.normal_(0, 0.2)
    return model


@pytest.fixture
def smaller(monkeypatch, tmp_path):
    """Puts a small network under a backbone's name, and gives settings that load `tensors`."""

    def install(name, build, tensors, **settings):
        monkeypatch.setitem(BACKBONES, name, BACKBONES[name]._replace(build=build))
        safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")
        return Extraction(name, str(tmp_path), **{"precision": "float32", **settings})

    return install


def torchvision_name(name):
    name = re.sub(r"encoder.stages.(\d).layers", lambda m: f"layer{int(m[1]) + 1}", name)
    name = name.replace("embedder.embedder", "layer.0")
    name = re.sub(r"layer\.(\d).convolution", lambda m: f"conv{int(m[1]) + 1}", name)
    name = re.sub(r"layer\.(\d).normalization", lambda m: f"bn{int(m[1]) + 1}", name)
    name = name.replace("shortcut.convolution", "downsample.0")
    return name.replace("shortcut.normalization", "downsample.1")


@pytest.mark.parametrize(
    ("shape", "rename"),
    [
        (Shape((2, 1), bottleneck=False), torchvision_name),
        (SMALL, "resnet.{}".format),
        (Shape((1, 1), True, 32, 4), torchvision_name),
    ],
    ids=["basic", "bottleneck", "resnext"],
)
def test_resnets_match_pytorch(smaller, shape, rename):
    model, pixels = scrambled(torch_backbones.resnet(shape)), random_pixels(2, 45, 45)
    tensors = {rename(name): tensor for name, tensor in model.state_dict().items()}
    install = partial(smaller, "resnet50", partial(ResNet, shape=shape), tensors, size=45)
    expected = reference_output(model, pixels)
    grid = expected.last_hidden_state.flatten(2).mT
    assert error(apply(install(output="grid"), pixels), grid) < 1e-5
    pooled = apply(install(precision="bfloat16"), pixels)
    assert 1e-5 < error(pooled, expected.pooler_output.flatten(1)) < 0.02


@pytest.mark.parametrize(
    ("name", "millions"),
    [
        # torchvision's published counts, which include the classifier and the norms' gains.
        ("resnet18", 11.7),
        ("resnet34", 21.8),
        ("resnet50", 25.6),
        ("resnet101", 44.5),
        ("resnet152", 60.2),
        ("resnext50", 25.0),
        ("resnext101", 88.8),
        ("vgg16", 138.4),
    ],
)
def test_each_name_has_its_published_size(name, millions):
    backbone = outline_backbone(Extraction(name))
    count = sum(leaf.size for leaf in jax.tree.leaves(nnx.state(backbone)))
    assert (count + 1000 * backbone.width) / 1e6 == pytest.approx(millions, abs=0.15)


def test_vgg16_matches_pytorch(smaller):
    sizes = {"widths": (4, 4, 8, 8, 16), "hidden": 32}
    model, pixels = scrambled(torch_backbones.VGG16(**sizes)), random_pixels(1, 224, 224)
    extraction = smaller("vgg16", partial(VGG16, **sizes), model.state_dict())
    assert error(apply(extraction, pixels), reference_output(model, pixels)) < 1e-5


def test_detr_matches_transformers(smaller):
    model, pixels = scrambled(torch_backbones.detr(SMALL, 2)), random_pixels(2, 40, 40)
    build = partial(DETR, trunk=SMALL, layers=2)
    output = apply(smaller("detr", build, model.state_dict(), output="objects"), pixels)
    expected = reference_output(model, pixels)
    assert error(output[..., :-1], expected.last_hidden_state) < 1e-4
    assert (
        error(jax.nn.sigmoid(output[..., -1]), expected.logits.softmax(-1)[..., :-1].amax(-1))
        < 1e-4
    )


@pytest.mark.parametrize(
    ("odds", "expected"),
    [([[1, -1, 3], [-2, -3, -4], [2, -5, -6]], [2, 6, 0]), ([[-3, -2], [-1, -4]], [2])],
)
def test_objects_are_the_confident_queries_of_all_frames_or_the_best(odds, expected):
    detr, odds = outline_backbone(Extraction("detr", output="objects")), np.float16(odds)
    outputs = np.stack([np.arange(odds.size).reshape(odds.shape), odds], axis=-1)
    rows = detr.finish(np.concatenate([detr.keep(output) for output in outputs]))
    assert rows.tolist() == [[query] for query in expected]


def test_videomae_matches_transformers_on_each_segment(smaller):
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24}
    model = scrambled(torch_backbones.videomae(num_hidden_layers=2, **sizes))
    tensors = {  # with the names of the published files
        re.sub(r"\.(q|v)(uery|alue)\.bias", r".\1_bias", name): tensor
        for name, tensor in model.state_dict().items()
    }
    build = partial(VideoMAE, shape=BASE._replace(width=16, heads=2, hidden=24), layers=2)
    extraction, video = smaller("videomae", build, tensors), random_pixels(20, 224, 224)
    segments = np.stack([video[:16], video[16:].repeat(4, axis=0)])
    model.classifier = torch.nn.Identity()
    expected = reference_output(model, segments).logits
    assert error(apply(extraction, segments), expected) < 1e-5
    assert error(next(Extractor(extraction).run([video])), expected) < 1e-3


@pytest.mark.parametrize("name", ["siglip", "dinov2"])
def test_vision_transformers_match_transformers_at_another_size(smaller, name):
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 2}
    if name == "siglip":
        model = scrambled(torch_backbones.siglip(intermediate_size=64, **sizes))
        kind, shape, pixels = SigLIP, SIGLIP_BASE, random_pixels(2, 48, 48)
        with torch.inference_mode():
            scaled = torch.tensor(pixels / 127.5 - 1).float().movedim(-1, 1)
            expected = model(scaled, interpolate_pos_encoding=True)
    else:
        model = scrambled(torch_backbones.dinov2(**sizes))
        kind, shape, pixels = DINOv2, DINOV2_SMALL, random_pixels(2, 42, 42)
        expected = reference_output(model, pixels)
    model.save_pretrained(folder := smaller(name, kind, {}).weights)  # under the published names
    tensors = safetensors.torch.load(Path(folder, "model.safetensors").read_bytes())
    build = partial(kind, shape=shape._replace(width=16, heads=2, hidden=64), layers=2)
    install = partial(smaller, name, build, tensors, size=pixels.shape[1])
    assert error(apply(install(), pixels), expected.pooler_output) < 1e-5
    assert error(apply(install(output="grid"), pixels), expected.last_hidden_state[:, -9:]) < 1e-5


@pytest.mark.parametrize(("size", "stride", "groups"), [(3, 1, 1), (3, 2, 4), (5, 2, 1)])
def test_both_ways_to_convolve_give_the_same_values_and_gradients(
    monkeypatch, size, stride, groups
):
    monkeypatch.setattr(layers, "_BAND_VALUES", 3000)
    monkeypatch.setattr(layers, "_BUNDLE_CHANNELS", 4)
    rng = np.random.default_rng(0)
    x, kernel = (
        rng.normal(size=s).astype("f") for s in [(2, 9, 9, 8), (size, size, 8 // groups, 12)]
    )

    def loss(x, kernel, dtype):
        conv = layers.Conv(8, 12, size, stride, groups)
        conv.kernel, conv.bias = nnx.Param(kernel), nnx.Param(jnp.ones(12))
        return jnp.square(conv(x.astype(dtype))).sum()

    def results(backend, dtype):
        monkeypatch.setattr(jax, "default_backend", lambda: backend)
        gradient = jax.value_and_grad(partial(loss, dtype=dtype), (0, 1))
        return jax.tree.leaves(jax.jit(gradient)(x, kernel))

    expected = results("gpu", jnp.float32)
    assert max(map(error, results("cpu", jnp.float32), expected)) < 1e-5
    for backend in ("cpu", "gpu"):
        assert max(map(error, results(backend, jnp.bfloat16), expected)) < 0.02


@pytest.mark.parametrize(("height", "width", "groups"), [(8, 12, 1), (7, 9, 16), (1, 2, 2)])
def test_winograds_convolution_equals_the_plain_one(height, width, groups):
    rng, conv = np.random.default_rng(0), layers.Conv(64, 32, 3, groups=groups)
    x, kernel = (
        rng.normal(size=s).astype("f") for s in [(2, height, width, 64), conv.kernel.shape]
    )
    conv.kernel, conv.bias = nnx.Param(kernel), nnx.Param(jnp.ones(32))
    plain = jax.jit(layers.Conv.__call__)(conv, x)
    conv.use_winograd()
    assert 0 < error(jax.jit(layers.Conv.__call__)(conv, x), plain) < 5e-6


def test_winograds_convolution_rounds_alike_at_every_place_in_a_batch():
    rng, conv = np.random.default_rng(0), layers.Conv(64, 64, 3)
    x, kernel = (rng.standard_normal(s, np.float32) for s in [(3, 56, 56, 64), (3, 3, 64, 64)])
    conv.kernel, conv.bias = nnx.Param(kernel), nnx.Param(jnp.ones(64))
    conv.use_winograd()
    convolve = partial(jax.jit(layers.Conv.__call__), conv)
    np.testing.assert_array_equal(convolve(x), convolve(x[::-1])[::-1])


def test_extraction_with_winograd_gives_the_backbones_features_and_leaves_it_unchanged():
    extraction, pixels = (
        Extraction("resnet18", "random", "grid", 45, precision="float32"),
        random_pixels(2, 45, 45),
    )
    backbone = load_backbone(extraction)
    found = np.float32([grid for (grid,) in Network(backbone, 45)(list(pixels))])
    assert error(found, apply(extraction, pixels)) < 1e-3  # float16
    assert backbone.trunk.stages[0][0].convs[0].kernel.shape == (3, 3, 64, 64)


def test_a_backbone_builds_abstractly_trains_and_saves(monkeypatch, tmp_path):
    entry = BACKBONES["resnet18"]._replace(build=partial(ResNet, shape=Shape((1, 1), False)))
    monkeypatch.setitem(BACKBONES, "resnet18", entry)
    extraction = Extraction("resnet18", "random", "pixels", 32, precision="bfloat16")
    graph = nnx.graphdef(nnx.eval_shape(lambda: load_backbone(extraction)))
    state, pixels = nnx.state(load_backbone(extraction), nnx.Param), random_pixels(2, 32, 32)
    step = jax.jit(jax.value_and_grad(lambda state: nnx.merge(graph, state)(pixels).mean()))
    before, gradient = step(state)
    assert all(g.dtype == jnp.float32 and np.any(g) for g in jax.tree.leaves(gradient))
    trained = jax.tree.map(lambda w, g: np.asarray(w) - 0.01 * np.asarray(g), state, gradient)
    save_backbone(nnx.merge(graph, trained), tmp_path / "trained.safetensors")
    loaded = load_backbone(Extraction("resnet18", str(tmp_path / "trained.safetensors")))
    assert step(nnx.state(loaded))[0] == step(trained)[0] < before


def test_weights_of_a_deeper_network_are_refused(smaller):
    tensors = torch_backbones.resnet(Shape((3, 1))).state_dict()
    with pytest.raises(UserError, match=r"do not fit .* trunk\.stages\.0\.2"):
        load_backbone(smaller("resnet50", partial(ResNet, shape=SMALL), tensors))


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ("./absent", "no weights at"),
        ("folder/absent.safetensors", "no weights at"),
        ("nobody/nothing", "Cannot download"),
        ("pickled.pth", "not a readable safetensors"),
        ("newer", "Upgrade jaxcap"),
        ("other", "do not fit"),
    ],
)
def test_unusable_weights_name_the_cause(tmp_path, monkeypatch, weights, message):
    monkeypatch.chdir(tmp_path)
    torch.save({}, "pickled.pth")
    safetensors.numpy.save_file({}, "newer", {"jaxcap_backbone_format": "2"})
    safetensors.torch.save_file({"x": torch.zeros(2, dtype=torch.bfloat16)}, "other")
    with pytest.raises(UserError, match=message):
        load_backbone(Extraction("vgg16", weights))
