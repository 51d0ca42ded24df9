# Laya's typed decisions. It needs `pip install "exportproof[decision]"`; see docs/tasks/decision.md.
models:
  laya:
    source: convaiinnovations/laya   # resolved to a commit once; give `revision` to choose it
    # cases: requests.jsonl          # a line has `state` and `questions`; default: built-in cases
    artifacts:
      onnx-dynamic: {format: onnx, dynamic: true}   # a whole set of questions in one call
      coreml-fp32: {format: coreml, precision: fp32}   # static: one question a call
      coreml-fp16: {format: coreml, precision: fp16}
      gguf-f16: {format: gguf, precision: fp16}
      gguf-q8: {format: gguf, precision: q8_0}      # the loss against the source is in its metrics

  # xDecision's GGUF files hold their own settings and tokenizer. Fill in the paths of your
  # download. With no `source`, the first file stands in for it.
  # xdecision:
  #   artifacts:
  #     f16: {path: xDecision-F16.gguf, precision: fp16}
  #     q8: {path: xDecision-Q8_0.gguf, precision: q8_0}
