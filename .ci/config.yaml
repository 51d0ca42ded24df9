# The real model that CI takes from download to report, on every backend.
models:
  sentiment:
    source: distilbert/distilbert-base-uncased-finetuned-sst-2-english
    revision: 714eb0fa89d2f80546fda750413ed43d93601a13
    artifacts:
      onnx-dynamic: {format: onnx, dynamic: true}
      coreml-fp16: {format: coreml, precision: fp16}
benchmark: {rounds: 2, budget: 4}
