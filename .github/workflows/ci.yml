name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    name: ${{ matrix.stages }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        stages: [lint docs benchmarks installs, newest, oldest]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The installs stage clones this checkout.
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.11
            3.13
      - run: .ci/run ${{ matrix.stages }}
