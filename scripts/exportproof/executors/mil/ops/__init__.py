"""The ops of the iOS15 to iOS18 opsets, by family. Importing a family registers it."""

from exportproof.executors.mil.ops import (  # noqa: F401
    activation,
    convolution,
    creation,
    elementwise,
    indexing,
    layout,
    linear,
    lists,
    normalisation,
    quantisation,
    random,
    recurrent,
    reduction,
    resizing,
    sampling,
    states,
    weights,
)
