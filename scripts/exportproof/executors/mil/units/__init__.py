"""Apple's compute units: cautious models of their arithmetic, and the hazards of a program on them.

The emulator's plain arithmetic, FP32 inside an op and one rounding, stands for the GPU. All that
is here rests on what others have measured. docs/compute-units.md credits them.
"""
