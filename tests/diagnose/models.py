"""Tiny sources, and ports of them with one fault each. Projects copy this file."""

import torch
import torch.nn.functional as F
from torch import nn

WIDTH = 16


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.masks = True

    def forward(self, x, mask):
        scores = self.query(x) @ self.key(x).transpose(1, 2) / 4
        if self.masks:
            scores = scores.masked_fill(mask[:, None] == 0, -1e4)
        return self.out(scores.softmax(-1) @ self.value(x))


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention, self.norm = Attention(), nn.LayerNorm(WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 24), nn.GELU(), nn.Linear(24, WIDTH))

    def forward(self, x, mask):
        x = self.norm(x + self.attention(x, mask))
        return x + self.mlp(x)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(Layer() for _ in range(3))
        self.head = nn.Linear(WIDTH, 8)

    def forward(self, x, mask):
        for layer in self.layers:
            x = layer(x, mask)
        return self.head(x)


class Scale(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        return x * self.factor


class Reshaping(Scale):
    def forward(self, x):
        return super().forward(x).reshape(x.shape[1], 1, -1)


class RmsNorm(nn.Module):
    def forward(self, x):
        return x * (x.square().mean(-1, keepdim=True) + 1e-12).rsqrt()


class Difference(nn.Module):
    def forward(self, x):
        return (x + 3000).relu() - 3000


class Causal(nn.Module):
    """Two rounds of attention, under a mask whose constant FP16 cannot hold."""

    def forward(self, x):
        hidden = (x[..., :1] > 0) | (x[..., :1] > 0).transpose(1, 2)
        bias = torch.where(hidden, torch.finfo(torch.float32).min, 0.0)
        return (x @ x.transpose(1, 2) / 8 + bias).softmax(-1) @ x


class Sandwich(nn.Module):
    def __init__(self, middle, gain=1.0):
        super().__init__()
        self.first, self.middle = nn.Linear(WIDTH, WIDTH), middle
        self.last = nn.Linear(WIDTH, 8)
        with torch.no_grad():
            self.first.weight *= gain
            self.first.bias *= gain

    def forward(self, x):
        return self.last(self.middle(self.first(x)))


class Convolutions(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(
            *(
                nn.Sequential(nn.Conv1d(6, 6, 3, padding=1), nn.BatchNorm1d(6), nn.ReLU(True))
                for _ in range(3)
            )
        )
        for block in self.blocks:
            block[1].running_mean.normal_(0, 0.2)
            block[1].running_var.uniform_(0.2, 0.5)

    def forward(self, x):
        return F.avg_pool1d(self.blocks(x), 2)


class Turning(nn.Module):
    def __init__(self):
        super().__init__()
        self.turns = True

    def forward(self, x):
        return (x.transpose(1, 2) if self.turns else x).mul(3).cos()


class Turned(nn.Module):
    """Its two transpositions cancel, and a converter may drop them."""

    def __init__(self):
        super().__init__()
        self.there, self.back, self.head = Turning(), Turning(), nn.Linear(WIDTH, 4)

    def forward(self, x):
        return self.head(self.back(self.there(x)))


class Branching(nn.Module):
    """A trace keeps the branch that the first case takes."""

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        return self.first(x).tanh() if x[0, 0, 0] > 0 else self.first(x).exp()


def encoder():
    return Encoder()


def convolutions():
    return Convolutions()


def turned():
    return Turned()


def overflowing():
    return Sandwich(RmsNorm(), gain=600)


def underflowing():
    return Sandwich(RmsNorm(), gain=2e-4)


def cancelling():
    return Sandwich(Difference())


def masking():
    return Sandwich(Causal())


def reshaping():
    return Sandwich(Reshaping(2.0))


def harmless():
    return Sandwich(nn.Tanh())


def dropping():
    return Sandwich(nn.Dropout(0.5))


def branching():
    return Branching()
