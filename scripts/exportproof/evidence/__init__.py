"""Finished results as evidence: check, pack, compare and join them. No ML library is imported."""
