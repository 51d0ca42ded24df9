# Named entities by rules of one's own, in place of `token-classification`. See docs/tasks/own-task.md.
models:
  entities:
    source: dslim/bert-base-NER
    revision: d1a3e8f13f8c3566299d95fcfc9a8d2382a9affc
    task: entities.py:Entities
    options: {ignore: [MISC]}   # reaches the task as self.options
    length: 64
    artifacts:
      onnx-dynamic: {format: onnx, dynamic: true}

backends: [torch, onnxruntime]
