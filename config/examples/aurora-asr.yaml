# A CTC recogniser that brings its own code and a SentencePiece model. See docs/tasks/ctc.md.
models:
  aurora:
    source: AuroraAI-Research/AuroraASR-1M
    revision: cd307b54b4d666d6ad7dc982a7a58a96d6e7f942
    trust_remote_code: true   # runs the repo's Python files, at that commit: read them first
    task: ctc
    # cases: clips.csv        # the columns `audio` and, for word error rates, `label`
    length: 48000             # samples; padding changes this model's logits, even with a mask
    artifacts:
      onnx: {format: onnx}
      onnx-dynamic: {format: onnx, dynamic: true}
      coreml-fp32: {format: coreml, precision: fp32}
      coreml-fp16: {format: coreml, precision: fp16}

  # A published port as it comes, checked against the outputs stored with it. No code of the
  # checkpoint's runs. Fill in the paths of your download.
  # aurora-published:
  #   task: ctc
  #   reference: port/fixture.npz   # acoustic_input and reference_logits
  #   sentencepiece: port/bpe256.model
  #   artifacts:
  #     onnx: {path: port/model.onnx}
  #     coreml-fp16: {path: port/model.mlpackage, precision: fp16}
