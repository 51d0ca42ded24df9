# The whole suite and the default run on Apple's runtimes. It has not been run yet.
name: macOS

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  apple:
    runs-on: macos-15 # Apple silicon; states and int4 need macOS 15
    timeout-minutes: 300 # steps cannot be forked here, so each pays for its imports
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: All the tests, the native ones among them
        run: ./envs/run pytest -rs --numprocesses 2 --dist loadfile
      - name: The default run, with its native rows beside the emulated ones
        if: ${{ !cancelled() }}
        run: |
          ./envs/run snakemake --cores 1 || status=$?
          cat results/tables/emulation.md >>"$GITHUB_STEP_SUMMARY"
          exit "${status:-0}"
      # A hosted runner is a virtual machine, with no Neural Engine: Core ML then uses the CPU.
      - name: Others' records, beside the emulator's figures and this Mac's
        if: ${{ !cancelled() }}
        shell: bash
        run: ./envs/run python -m tests.benchmarks.apple_records | tee -a "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report
          path: |
            results/report.html
            results/summary.json
