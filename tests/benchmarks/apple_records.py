"""Figures that others measured on Apple's hardware, beside ours; on a Mac, beside Core ML's too.

python -m tests.benchmarks.apple_records
"""

if __name__ == "__main__":
    raise SystemExit("The records are not built yet.")
