# Whisper, as an encoder and a decoder with its cache. See docs/generation.md.
models:
  whisper:
    source: openai/whisper-tiny
    task: speech-to-text
    artifacts:
      onnx: {format: onnx}
      coreml-fp16: {format: coreml, precision: fp16, keep_fp32: auto}
      # theirs: {path: whisper-onnx/}  # a folder that Optimum exported, split or merged
