"""Any timm model."""

from pathlib import Path
from statistics import fmean
from typing import Any

import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms.functional import rgb_to_grayscale

from aetlab.data.images import Frame, Padded
from aetlab.models.pixels import Normalise


class Timm(nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        config = timm.data.resolve_model_data_config(network)
        # No `crop_pct`: zooming in further would crop away part of an adversarial image.
        size, resample = config["input_size"][-1], Image.Resampling[config["interpolation"].upper()].value
        self.frame = Frame(size, config["crop_mode"] != "squash", resample)
        mean, std = config["mean"], config["std"]
        if config["crop_mode"] == "border":
            self.frame = Padded(
                size, False, resample, fill=tuple(round(255 * each) for each in (*mean, *mean, *mean)[:3])
            )
        self.is_grey = next((each.in_channels for each in network.modules() if isinstance(each, nn.Conv2d)), 3) == 1
        if self.is_grey:
            mean, std = [fmean(mean)], [fmean(std)]
        self.normalise, self.network = Normalise(mean, std), network
        self.classes = network.pretrained_cfg.get("label_names")
        network.to(memory_format=torch.channels_last)  # Or each convolution would reorder its input and output.
        self.task = "classification" if network.num_classes else "foreground"

    def forward(self, images: Tensor) -> Tensor:
        images = rgb_to_grayscale(images) if self.is_grey else images
        # Through a flat form, so that attacks get their gradient in the usual layout and may `view` it.
        return self.network(self.normalise(images).flatten(1).view_as(images))

    def class_attention(self, images: Tensor) -> Tensor:
        """The last block's attention from [CLS] to the patches, (n, heads, patches)."""
        attention, caught = self.network.blocks[-1].attn, []
        attention.fused_attn = False  # The fused kernel never forms the weights.
        with attention.attn_drop.register_forward_hook(lambda _, __, weights: caught.append(weights)):
            self(images)
        return caught[0][:, :, 0, self.network.num_prefix_tokens :]


def build(folder: Path) -> Timm:
    return Timm(timm.create_model(f"local-dir:{folder}", pretrained=True))
