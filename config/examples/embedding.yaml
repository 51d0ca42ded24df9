# A sentence embedder against ONNX files that someone else published. See docs/tasks/embedding.md.
models:
  minilm:
    source: sentence-transformers/all-MiniLM-L6-v2
    revision: 1110a243fdf4706b3f48f1d95db1a4f5529b4d41
    task: embedding
    artifacts:
      # These two give only last_hidden_state, which is pooled as the checkpoint says.
      published:
        repo: Xenova/all-MiniLM-L6-v2
        revision: 751bff37182d3f1213fa05d7196b954e230abad9
        path: onnx/model.onnx
      published-int8:
        repo: Xenova/all-MiniLM-L6-v2
        revision: 751bff37182d3f1213fa05d7196b954e230abad9
        path: onnx/model_quantized.onnx
        precision: int8
        required: false
      # An export of our own gives the pooled and normalised sentence_embedding as well.
      onnx-dynamic: {format: onnx, dynamic: true}

backends: [torch, onnxruntime]
