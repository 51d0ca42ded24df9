"""`keep_fp32: auto`: find a small set of ops that must stay in FP32, and export with it."""

from exportproof.exporting.repair.exporting import export_repaired

__all__ = ["export_repaired"]
