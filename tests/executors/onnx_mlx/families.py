"""Small models of each family that people export, made of the layers that real ones use."""

import torch
from torch import nn
from torch.nn import functional


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.positions = nn.Embedding(50, 16), nn.Embedding(64, 16)
        self.qkv, self.norm = nn.Linear(16, 48), nn.LayerNorm(16)
        self.up, self.down = nn.Linear(16, 32), nn.Linear(32, 16)

    def forward(self, ids):
        keep = ids != 0
        x = self.embedding(ids) + self.positions(keep.cumsum(1))
        q, k, v = (t.unflatten(2, (2, 8)).transpose(1, 2) for t in self.qkv(x).chunk(3, -1))
        steps = torch.arange(ids.shape[1])
        angles = steps[:, None] * 0.1
        q = q * angles.cos() + torch.cat([-q[..., 4:], q[..., :4]], -1) * angles.sin()
        mask = (steps[:, None] >= steps) & keep[:, None, None]
        mixed = functional.scaled_dot_product_attention(q, k, v, mask)
        x = self.norm(x + mixed.transpose(1, 2).flatten(2))
        x = x + self.down(functional.gelu(self.up(x)))
        return (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)).log_softmax(-1)

    def case(self, size):
        return torch.cat([torch.randint(1, 50, (2, size - 2)), torch.zeros(2, 2).long()], 1)


class ConvNet(nn.Sequential):
    def __init__(self):
        super().__init__(
            nn.Conv2d(3, 8, 3, 2, 1),
            nn.BatchNorm2d(8),
            nn.ReLU6(),
            nn.MaxPool2d(3, 2, 1, ceil_mode=True),
            nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=8),
            nn.Hardswish(),
            nn.AvgPool2d(3, 2, 1, ceil_mode=True),
            nn.PReLU(8),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(8, 5),
        )

    def case(self, size):
        return torch.randn(2, 3, 22, size)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 6, 2, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(12, 5, batch_first=True)

    def forward(self, x):
        return self.gru(self.lstm(x)[0])[0]

    def case(self, size):
        return torch.randn(2, size, 4)


class Vocoder(nn.Sequential):
    def __init__(self):
        super().__init__(
            nn.ReflectionPad1d(3),
            nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 8, 7)),
            nn.LeakyReLU(0.1),
            nn.ConvTranspose1d(8, 4, 8, 4, 2),
            nn.Conv1d(4, 4, 3, dilation=3, padding=3),
            nn.ELU(),
            nn.ConvTranspose1d(4, 2, 5, 2, 2, output_padding=1, groups=2),
            nn.InstanceNorm1d(2, affine=True),
            nn.Upsample(scale_factor=2, mode="linear"),
            nn.Tanh(),
        )

    def case(self, size):
        return torch.randn(2, 4, size)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.GroupNorm(2, 8), nn.SiLU())
        self.up = nn.ConvTranspose2d(8, 3, 4, 2, 1)
        self.out = nn.Sequential(nn.Conv2d(14, 8, 1), nn.PixelShuffle(2))

    def forward(self, x):
        low = self.down(x)
        smooth = functional.interpolate(self.up(low), x.shape[2:], mode="bicubic")
        blocky = functional.interpolate(low, scale_factor=2.0)
        return self.out(torch.cat([x, smooth, blocky], 1))

    def case(self, size):
        return torch.randn(2, 3, 8, size)


# Each with the axis of its input whose size can vary.
FAMILIES = {Transformer: 1, ConvNet: 3, Recurrent: 1, Vocoder: 2, UNet: 3}
