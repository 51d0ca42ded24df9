# The default run. README.md in this folder describes every key; paths are relative to this file.
models:
  sentiment:
    source: distilbert/distilbert-base-uncased-finetuned-sst-2-english
    revision: 714eb0fa89d2f80546fda750413ed43d93601a13
    cases: samples/reviews.jsonl

  asr:
    source: facebook/wav2vec2-base-960h
    revision: 22aad52d435eb6dbaf354bdad9b0da84ce7d6156
    cases: samples/speech/cases.csv
    artifacts:
      onnx: {format: onnx}
      onnx-dynamic: {format: onnx, dynamic: true}
      coreml-fp32: {format: coreml, precision: fp32}
      # Plain FP16 really fails: attention scores in the last layer outgrow its resolution.
      coreml-fp16: {format: coreml, precision: fp16, required: false}
      # The repair. It is a result about these clips at this length; `keep_fp32: auto` finds yours.
      coreml-mixed:
        format: coreml
        precision: fp16
        keep_fp32:
          - module: wav2vec2.encoder.layers.11.attention
          - except_op: linear
        required: [coreml-emulated]  # it has only been emulated, so on a Mac it is only shown
