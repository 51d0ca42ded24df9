"""`keep_fp32: auto` for quantised ONNX: find few weights to leave in FP32, and export so."""
