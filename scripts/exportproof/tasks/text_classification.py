"""`text-classification`: the top label must be equal, and the probabilities close."""

from exportproof.tasks.classification import Classification
from exportproof.tasks.text import SequenceTask


class TextClassification(SequenceTask, Classification):
    pass
