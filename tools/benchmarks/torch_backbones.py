"""The backbones in PyTorch with random weights: baselines, and references for the tests."""

import torch
import transformers
from torch import nn

from jaxcap.vision.backbones.resnet import Shape


def resnet_config(shape: Shape) -> transformers.ResNetConfig:
    first = 256 if shape.bottleneck else 64
    return transformers.ResNetConfig(
        depths=list(shape.depths),
        hidden_sizes=[first * 2**stage for stage in range(len(shape.depths))],
        layer_type="bottleneck" if shape.bottleneck else "basic",
        out_indices=[len(shape.depths)],
    )


def resnet(shape: Shape) -> transformers.ResNetModel:
    """transformers has no ResNeXt, so its bottlenecks get wider, grouped convolutions."""
    model = transformers.ResNetModel(resnet_config(shape))
    for number, stage in enumerate(model.encoder.stages if shape.groups > 1 else []):
        inner = shape.groups * shape.group_width * 2**number
        for block in stage.layers:
            first, middle, last = (layer.convolution for layer in block.layer)
            convs = [
                nn.Conv2d(first.in_channels, inner, 1, bias=False),
                nn.Conv2d(inner, inner, 3, middle.stride, 1, groups=shape.groups, bias=False),
                nn.Conv2d(inner, last.out_channels, 1, bias=False),
            ]
            for layer, conv in zip(block.layer, convs, strict=True):
                layer.convolution, layer.normalization = conv, nn.BatchNorm2d(conv.out_channels)
    return model.eval()


def detr(trunk: Shape, layers: int = 6) -> transformers.DetrForObjectDetection:
    config = transformers.DetrConfig(
        backbone_config=resnet_config(trunk),
        encoder_layers=layers,
        decoder_layers=layers,
        num_labels=91,
    )
    return transformers.DetrForObjectDetection(config).eval()


def videomae(**sizes: int) -> transformers.VideoMAEForVideoClassification:
    return transformers.VideoMAEForVideoClassification(transformers.VideoMAEConfig(**sizes)).eval()


def siglip(**sizes: int) -> transformers.SiglipVisionModel:
    return transformers.SiglipVisionModel(transformers.SiglipVisionConfig(**sizes)).eval()


def dinov2(**sizes: int) -> transformers.Dinov2Model:
    return transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).eval()


class VGG16(nn.Module):
    """Up to fc7, with torchvision's names."""

    def __init__(self, widths: tuple[int, ...] = (64, 128, 256, 512, 512), hidden: int = 4096):
        super().__init__()
        self.features, inputs = nn.Sequential(), 3
        for width, depth in zip(widths, (2, 2, 3, 3, 3), strict=True):
            for _ in range(depth):
                self.features.extend([nn.Conv2d(inputs, width, 3, padding=1), nn.ReLU(True)])
                inputs = width
            self.features.append(nn.MaxPool2d(2))
        fc6, fc7 = nn.Linear(49 * inputs, hidden), nn.Linear(hidden, hidden)
        self.classifier = nn.Sequential(fc6, nn.ReLU(True), nn.Dropout(), fc7, nn.ReLU(True))
        self.eval()

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.classifier(self.features(images).flatten(1))
