"""A small stack of blocks, with outputs that are quiet or full of rounding noise."""

import torch
from torch import nn

WIDTH = 16


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 32)
        self.gelu, self.down = nn.GELU(), nn.Linear(32, WIDTH)

    def forward(self, x):
        return x + self.down(self.gelu(self.up(self.norm(x))))


class Offset(nn.Module):
    """It loses digits to a large number, as a sharp attention does."""

    def __init__(self, size):
        super().__init__()
        self.register_buffer("size", torch.tensor(size))

    def forward(self, x):
        return (x + self.size) - self.size


class Stack(nn.Module):
    def __init__(self, offset):
        super().__init__()
        torch.manual_seed(0)
        self.blocks = nn.Sequential(Block(), Block(), Block())
        self.offset, self.head = Offset(offset), nn.Linear(WIDTH, 8)

    def forward(self, x):
        return self.head(self.offset(self.blocks(x)))[:, :5]  # the last position is padding


def quiet():
    return Stack(4.0)


def noisy():
    return Stack(3000.0)
