"""Small models whose exports go wrong in known ways, and some that only look as if they did."""

import torch
from torch import nn
from torch.nn import functional

WIDTH = 12


class Average(nn.Module):
    """Tracing turns the frame count into a constant."""

    def __init__(self):
        super().__init__()
        self.project = nn.Linear(WIDTH, 5)

    def forward(self, frames):
        return self.project(frames.sum(1) * (1 / int(frames.size(1))))


class Mixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)

    def forward(self, states, penalty=0):
        query, key, value = self.qkv(states).chunk(3, -1)
        weights = torch.softmax(query @ key.transpose(-1, -2) * WIDTH**-0.5 + penalty, -1)
        return states + weights @ value


class Encoder(nn.Module):
    """With `shortcut`, an unpadded example is traced without the mask."""

    def __init__(self, shortcut=False, zero_padding=True):
        super().__init__()
        self.shortcut, self.zero_padding = shortcut, zero_padding
        self.table, self.mixer = nn.Embedding(40, WIDTH), Mixer()

    def forward(self, tokens, mask):
        skip = self.shortcut and bool(mask.min() == 1)
        states = self.mixer(self.table(tokens), 0 if skip else (mask.unsqueeze(1) - 1) * 1e4)
        return states * mask.unsqueeze(2) if self.zero_padding else states


class Stack(nn.Sequential):
    def forward(self, x):
        return super().forward(x)


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.low, self.high = nn.Linear(WIDTH, 4), nn.Linear(WIDTH, 4)

    def forward(self, x):
        return {"low": self.low(x), "high": self.high(x)}


class Causal(nn.Module):
    """FP32's lowest number is -inf in FP16, and a row that sees nothing becomes NaN."""

    def __init__(self):
        super().__init__()
        self.first, self.second = Mixer(), Mixer()

    def forward(self, states, mask):
        order = torch.arange(states.shape[1])
        hidden = (order[None, None] > order[None, :, None]) | (mask.unsqueeze(1) == 0)
        penalty = torch.zeros(hidden.shape).masked_fill(hidden, torch.finfo(torch.float32).min)
        return self.second(self.first(states, penalty), penalty)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.block, self.head = nn.Embedding(40, WIDTH), Causal(), nn.Linear(WIDTH, 9)

    def forward(self, tokens, mask):
        return self.head(self.block(self.table(tokens), mask)[:, -1])


class RmsNorm(nn.Module):
    """The square overflows FP16 from 256 on."""

    def forward(self, x):
        return x / torch.sqrt((x * x).mean(-1, keepdim=True) + 1e-4)


class Normalised(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.head = RmsNorm(), nn.Linear(WIDTH, 9)

    def forward(self, x):
        return self.head(self.norm(x))


class Wide(nn.Module):
    def __init__(self, gain=1.0, classes=200):
        super().__init__()
        self.gain, self.up, self.head = gain, nn.Linear(WIDTH, 400), nn.Linear(400, classes)

    def forward(self, x):
        return self.head(functional.gelu(self.up(x))) * self.gain


class FirstRowsMask(Encoder):
    """Traced on one row, it gives that row's mask to the whole batch."""

    def forward(self, tokens, mask):
        rows = torch.stack([mask[row] for row in range(len(mask))])
        return self.mixer(self.table(tokens), (rows.unsqueeze(1) - 1) * 1e4)


class Segments(Encoder):
    """Traced on one segment, it takes no segment ids."""

    def forward(self, tokens, segments):
        return self.table(tokens) + (self.table(segments) if segments.any() else 0)


class Patches(nn.Module):
    """It takes only whole patches, and tracing turns their count into a constant."""

    def forward(self, frames):
        return frames.unflatten(1, (-1, 8)).sum((1, 2)) / int(frames.size(1))


class Prenet(nn.Module):
    """Its dropout is meant to stay on."""

    def forward(self, x):
        return functional.dropout(x, 0.5, training=True)


def ok_dropout_in_source():
    return Prenet()


def first_rows_mask():
    return FirstRowsMask()


def segments_dropped():
    return Segments()


def baked_patches():
    return Patches()


def baked_length():
    return Average()


def mask_dropped():
    return Encoder(shortcut=True)


def dropout_live():
    return Stack(nn.Linear(WIDTH, 48, bias=False), nn.Dropout(0.25), nn.Linear(48, 5))


def batchnorm_train():
    model = Stack(nn.Conv1d(2, 6, 3), nn.BatchNorm1d(6))
    model[1].running_var.fill_(3)
    return model


def outputs_swapped():
    return TwoHeads()


def sidecar_missing():
    return Wide()


def int8_calibration():
    return Wide()


def fp16_mask():
    return Decoder()


def fp16_variance():
    return Normalised()


def ok_large_outputs():
    return Wide(gain=1e6)


def ok_near_tie():
    model = Wide(classes=4)
    model.head.weight.data[1] = model.head.weight.data[0] + 1e-8 * torch.randn(400)
    model.head.bias.data[:2] = 3
    return model


def ok_padding_garbage():
    return Encoder()
