"""`keep_fp32: auto`: find a small set of ops that must stay in FP32, and export with it."""
