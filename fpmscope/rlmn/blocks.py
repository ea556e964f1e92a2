"""The parts of a residual local mixture group. Features are (batch, channels, y, x)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

EMBEDDING_SIZE = 48
LEAKY_RELU_SLOPE = 0.1
NOISE_SCHEDULE = (0.0, 0.01, 0.03)
"""After 0, 1 and 2 noising steps: the noise as a fraction of the features' RMS."""
SQUEEZE_CELL_PX, SQUEEZE_CELL_COUNT = 6, 5


def apply_activation(features: Tensor) -> Tensor:
    return functional.leaky_relu_(features, LEAKY_RELU_SLOPE)


def _make_conv_1x1(in_channels: int, out_channels: int) -> nn.Conv2d:
    # Dilation has no effect on a 1x1 kernel, but without it one CPU thread takes a slower path.
    return nn.Conv2d(in_channels, out_channels, 1, dilation=2)


class GaussianDiffusion(nn.Module):
    """Scheduled noise, in training only, and one learned denoising step per noising step."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.steps = nn.ModuleList(_make_conv_1x1(channels, channels) for _ in NOISE_SCHEDULE[1:])
        self.widths = nn.Parameter(torch.linspace(-2, 2, channels).repeat(len(self.steps), 1))
        self.schedule: Tensor
        self.register_buffer("schedule", torch.tensor(NOISE_SCHEDULE), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        if self.training:
            features = self._add_noise(features)
        for side_tap, step in zip(torch.sigmoid(self.widths) / 3, self.steps, strict=True):
            # A step of the heat equation: a Gaussian filter, with one width per channel.
            taps = torch.stack([side_tap, 1 - 2 * side_tap, side_tap], dim=1)
            kernels = taps[:, None, :, None] * taps[:, None, None, :]
            filtered = functional.conv2d(features, kernels, padding=1, groups=len(taps))
            features = step(apply_activation(filtered)).add_(features)
        return features

    def _add_noise(self, features: Tensor) -> Tensor:
        steps = torch.randint(len(self.schedule), (len(features), 1, 1, 1), device=features.device)
        noise_fraction = self.schedule[steps]
        rms = features.detach().square().mean((1, 2, 3), keepdim=True).sqrt()
        # Sampled in the features' memory order, which is many times faster on a CPU.
        noise = torch.randn_like(features.movedim(1, -1)).movedim(-1, 1)
        signal_scale = (1 - noise_fraction * noise_fraction).sqrt().to(features)
        return torch.addcmul(features * signal_scale, noise, (noise_fraction * rms).to(features))


class SqueezeExcitation(nn.Module):
    """Channel attention. It pools a neighbourhood, not the whole image, so that tiles agree."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reduce = _make_conv_1x1(channels, channels // 4)
        self.restore = _make_conv_1x1(channels // 4, channels)

    def forward(self, features: Tensor) -> Tensor:
        cells = functional.avg_pool2d(features, SQUEEZE_CELL_PX, ceil_mode=True)
        means = functional.avg_pool2d(
            cells, SQUEEZE_CELL_COUNT, 1, SQUEEZE_CELL_COUNT // 2, count_include_pad=False
        )
        weights = 2 * torch.sigmoid(self.restore(apply_activation(self.reduce(means))))
        return features * functional.interpolate(weights, features.shape[-2:], mode="bilinear")


class EnhancedSpatialAttention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reduce = _make_conv_1x1(channels, 16)
        self.strided = nn.Conv2d(16, 16, 3, stride=2, padding=1)
        self.coarse = nn.Conv2d(16, 16, 3, padding=1)
        self.restore = _make_conv_1x1(16, channels)

    def forward(self, features: Tensor) -> Tensor:
        fine = self.reduce(features)
        coarse = self.coarse(functional.max_pool2d(self.strided(fine), 3, 2, 1))
        upsampled = functional.interpolate(coarse, fine.shape[-2:], mode="bilinear")
        return features * torch.sigmoid_(self.restore(upsampled.add_(fine)))


class MixtureGroup(nn.Module):
    """3x3 convolution, diffusion, 1x1 convolution and attention, around a local residual."""

    def __init__(
        self, channels: int, inner_channels: int, diffusion: bool, attention: bool
    ) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(channels, inner_channels, 3, padding=1, bias=False)
        self.modulation = nn.Linear(EMBEDDING_SIZE, 2 * inner_channels)
        self.diffusion = GaussianDiffusion(inner_channels) if diffusion else nn.Identity()
        self.reduce = _make_conv_1x1(inner_channels, channels)
        self.attention = nn.Sequential()
        if attention:
            self.attention.extend([SqueezeExcitation(channels), EnhancedSpatialAttention(channels)])

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:
        gain, threshold = self.modulation(embedding)[..., None, None].chunk(2, dim=1)
        inner = apply_activation(torch.addcmul(threshold, self.convolution(features), 1 + gain))
        residual: Tensor = self.attention(self.reduce(self.diffusion(inner)))
        return residual.add_(features)
