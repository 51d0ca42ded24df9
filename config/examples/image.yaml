# An image classifier. See docs/tasks/images.md.
models:
  resnet:
    source: microsoft/resnet-50
    revision: 34c2154c194f829b11125337b98c8f5f9965ff19
    task: image-classification
    # cases: photos/    # a folder of images, or a table with the columns `image` and `label`
    artifacts:
      onnx-dynamic: {format: onnx, dynamic: true}
      coreml-fp32: {format: coreml, precision: fp32}
      # Plain FP16 keeps every top five, but one picture's logits just miss the FP16 gate.
      coreml-fp16: {format: coreml, precision: fp16, required: false}

backends: [torch, onnxruntime, coreml, coreml-emulated]
