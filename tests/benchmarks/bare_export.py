"""The throw-away script that the workflow replaces: export DistilBERT, and compare on the cases."""

import json
import sys

import numpy as np
import onnxruntime
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

if __name__ == "__main__":
    source, revision, cases, file = sys.argv[1:]
    tokenizer = AutoTokenizer.from_pretrained(source, revision=revision)
    model = AutoModelForSequenceClassification.from_pretrained(source, revision=revision).eval()
    with open(cases) as lines:  # noqa: PTH123
        texts = [json.loads(line)["text"] for line in lines]

    def encode(text):
        return dict(
            tokenizer(text, truncation=True, return_token_type_ids=False, return_tensors="pt")
        )

    example = encode([texts[0]] * 2)
    shapes = {name: {0: "batch", 1: "tokens"} for name in example}
    torch.onnx.export(model, (), file, kwargs=example, dynamic_shapes=shapes, verbose=False)
    session = onnxruntime.InferenceSession(file)
    for inputs in map(encode, texts):
        (port,) = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
        with torch.no_grad():
            assert np.allclose(port, model(**inputs).logits, atol=0.005, rtol=0.005)
