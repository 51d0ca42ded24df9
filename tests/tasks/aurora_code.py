"""The remote code of `tiny.aurora`. It has AuroraASR's interface, and none of its insides."""

import numpy as np
import torch
from transformers import BatchFeature, PreTrainedConfig, PreTrainedModel
from transformers.feature_extraction_utils import FeatureExtractionMixin
from transformers.modeling_outputs import CausalLMOutput

HOP, BANDS = 160, 80


class AuroraConfig(PreTrainedConfig):
    model_type = "tiny_aurora"


class AuroraExtractor(FeatureExtractionMixin):
    sampling_rate = 16_000

    def __call__(self, audio, sampling_rate=None, return_tensors=None, **ignored):
        audio = np.atleast_2d(audio)
        frames = audio[:, : audio.shape[1] // HOP * HOP].reshape(len(audio), -1, HOP)
        features = np.log(np.abs(np.fft.rfft(frames))[..., :BANDS] + 1e-2).astype(np.float32)
        mask = np.ones(features.shape[:2], np.int64)
        return BatchFeature({"input_features": features, "attention_mask": mask}, return_tensors)


class AuroraForCTC(PreTrainedModel):
    config_class = AuroraConfig
    main_input_name = "input_features"

    def __init__(self, config):
        super().__init__(config)
        self.subsample = torch.nn.Conv1d(BANDS, 24, kernel_size=5, stride=4, padding=2)
        self.head = torch.nn.Linear(24, config.vocab_size)
        self.post_init()

    def _init_weights(self, module):
        """torch's own initial values are wide enough."""

    def forward(self, input_features, attention_mask=None, input_lengths=None):
        if attention_mask is not None:
            input_features = input_features * attention_mask[..., None]
        # The mean takes in the padding too, so padding changes every logit.
        centred = input_features - input_features.mean(1, keepdim=True)
        hidden = self.subsample(centred.transpose(1, 2)).transpose(1, 2)
        return CausalLMOutput(logits=4 * self.head(hidden.tanh()))
