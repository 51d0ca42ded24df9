# A chat model in each format, at 16, 8 and 4 bits. docs/measurements.md has its results.
models:
  smollm2:
    source: HuggingFaceTB/SmolLM2-135M-Instruct
    task: text-generation
    artifacts:
      onnx: {format: onnx}
      onnx-fp16: {format: onnx, precision: fp16}
      onnx-int8: {format: onnx, precision: int8, required: false}
      onnx-int4: {format: onnx, precision: int4, required: false}
      # Its norms overflow FP16, in which a compressed package computes too.
      coreml-fp16: {format: coreml, precision: fp16, keep_fp32: &norms [{module: "*norm"}]}
      coreml-int8: {format: coreml, precision: int8, keep_fp32: *norms}
      coreml-int4: {format: coreml, precision: int4, keep_fp32: *norms, required: false}
      # These need `pip install "exportproof[mlx-lm]"`.
      mlx-fp16: {format: mlx, precision: fp16}
      mlx-int8: {format: mlx, precision: int8}
      mlx-int4: {format: mlx, precision: int4, required: false}

backends: [torch, onnxruntime, mlx-lm, coreml, coreml-emulated]
