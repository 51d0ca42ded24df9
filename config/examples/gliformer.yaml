# GLiFormer scores a text against its labels. It needs `pip install "exportproof[label-scoring]"`;
# see docs/tasks/label-scoring.md.
models:
  gliformer:
    source: knowledgator/gliformer-large-v1
    revision: d0a4e53d09cebe6bc963dd9be319d4279084bb2d
    # cases: texts.jsonl   # a line has `text` and `labels`; default: built-in cases
    length: 128            # tokens, for the labels and the text together
    slots: 8               # the most labels in one case
    artifacts:
      onnx: {format: onnx}
      coreml-fp32: {format: coreml, precision: fp32}
      coreml-fp16:
        format: coreml
        precision: fp16
        gates: {atol: 0.25, rtol: 0}   # the limit that the published port was held to
      # published: {path: port/model.mlpackage, precision: fp16, gates: {atol: 0.25, rtol: 0}}
