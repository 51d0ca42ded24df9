# The tests that need Apple's runtimes. They skip on every other system.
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
    runs-on: macos-15 # Apple silicon; int4 packages need macOS 15
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Test the formats and the backends, the native ones among them
        run: ./envs/run pytest -rs tests/formats tests/backends
