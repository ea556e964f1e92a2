"""The residual local mixture network."""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from fpmscope.rig.base import RigBaseModel
from fpmscope.rlmn import blocks
from fpmscope.rlmn.blocks import EMBEDDING_SIZE, MixtureGroup, apply_activation
from fpmscope.rlmn.conditions import CONDITION_COUNT


class Architecture(RigBaseModel):
    groups: int = Field(4, ge=1, le=32)
    channels: int = Field(48, ge=4, le=256)
    inner_channels: int = Field(48, ge=4, le=256)  # inside a group, up to its 1x1 convolution
    fold: int = Field(3, ge=1, le=4)  # features lie on a grid this many times coarser
    diffusion: bool = True  # the paper's RLMAN has none
    attention: bool = True  # the paper's RLDN has none


class Rlmn(nn.Module):
    """Maps a field's real and imaginary parts to a correction. Attribute names are weight keys."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = size = architecture
        folded = 2 * size.fold**2
        self.hints = nn.Sequential(
            nn.Linear(CONDITION_COUNT, EMBEDDING_SIZE),
            nn.SiLU(),
            nn.Linear(EMBEDDING_SIZE, EMBEDDING_SIZE),
            nn.SiLU(),
        )
        self.gains = nn.Linear(EMBEDDING_SIZE, 2)
        self.shallow = nn.Conv2d(folded, size.channels, 3, padding=1)
        self.groups = nn.ModuleList(
            MixtureGroup(size.channels, size.inner_channels, size.diffusion, size.attention)
            for _ in range(size.groups)
        )
        self.fuse = nn.Conv2d(size.channels, size.channels, 3, padding=1)
        self.upsample = nn.Conv2d(size.channels, folded, 3, padding=1, bias=False)
        nn.init.zeros_(self.upsample.weight)  # so training starts from the solver's image

    def forward(self, images: Tensor, conditions: Tensor) -> Tensor:
        """`images` is (batch, 2, y, x), of any size, and `conditions` is (batch, condition)."""
        fold, (height, width) = self.architecture.fold, images.shape[-2:]
        min_side = fold * blocks.SQUEEZE_CELL_PX * blocks.SQUEEZE_CELL_COUNT
        pad_bottom, pad_right = (max(min_side - side, -side % fold) for side in (height, width))
        padded = functional.pad(images, (0, pad_right, 0, pad_bottom))
        with torch.autocast(images.device.type, torch.bfloat16, _has_fast_bfloat16(images.device)):
            embedding = self.hints(conditions)
            gain_in, gain_out = self.gains(embedding).float().exp().T[..., None, None, None]
            folded = functional.pixel_unshuffle(padded, fold) * gain_in
            features = shallow = self.shallow(folded.contiguous(memory_format=torch.channels_last))
            for group in self.groups:
                features = group(features, embedding)
            features = features + shallow
            features = apply_activation(self.fuse(features)) + features
            correction = self.upsample(features) * (0.01 * gain_out)
        return functional.pixel_shuffle(correction, fold)[..., :height, :width]


def _has_fast_bfloat16(device: torch.device) -> bool:
    """Three significant digits suffice, because the correction is small relative to the image."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
