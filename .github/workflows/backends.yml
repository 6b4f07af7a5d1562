name: Tests and packages

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

env:
  # These runners have no outside data and no oracles, and not every system has every tool.
  SKAINET_TESTS_MAY_SKIP: "1"

jobs:
  tests:
    name: The README's test command
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: sudo apt-get update && sudo apt-get install -y libopenblas0
      - run: python3 bootstrap.py pytest -q

  windows:
    name: A source build on Windows, and what differs there
    runs-on: windows-2025
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python bootstrap.py pytest -q tests/windows tests/cli/test_library.py tests/jobs

  tox:
    name: ${{ matrix.system.runner }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.system.runner }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13", "3.14", "3.14t"]
        system:
          - { runner: ubuntu-24.04, isa: avx2 }
          - { runner: ubuntu-24.04-arm, isa: neon }
          - { runner: macos-15, isa: neon }
          - { runner: windows-2025, isa: avx2 }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install -y libopenblas0
      - run: python -m pip install tox
      - run: tox -e py-scalar,py-numpy,py-accelerate,py-native,py-native-${{ matrix.system.isa }}

  toolchain:
    name: Emulators, sanitizers and installs
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    container:
      image: python:3.11-bookworm # Debian serves its arm64 packages from the same sources
      options: --security-opt seccomp=unconfined # for setarch, under ThreadSanitizer
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the API is checked against the last release
      - run: git config --global --add safe.directory '*'
      - run: apt-get update && apt-get install -y ccache clang g++-aarch64-linux-gnu qemu-user
      - run: python -m pip install tox
      - run: tox -e toolchain

  native-wheels:
    name: Native wheels on ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: python -m pip install cibuildwheel
      - run: python -m cibuildwheel --output-dir dist skainet-backend-native
      - uses: actions/upload-artifact@v4
        with:
          name: native-${{ matrix.runner }}
          path: dist

  sdists-and-pure-wheels:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: python -m pip install build
      - run: |
          python -m build --outdir dist --sdist skainet-backend-native
          for folder in skainet-core skainet-cli skainet-backend-scalar skainet-backend-accelerate; do
            python -m build --outdir dist "$folder"
          done
      - uses: actions/upload-artifact@v4
        with:
          name: sdists-and-pure-wheels
          path: dist
