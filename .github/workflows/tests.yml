name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
    inputs:
      real-weights:
        description: Also download d3-edge, compare it with its own runtime, and time it
        type: boolean
        default: false
      mac:
        description: The label of an Apple-silicon runner
        default: macos-26

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    shell: bash # which, when it is named, lets a failure through a pipe

jobs:
  linux:
    name: Linux
    runs-on: ubuntu-24.04 # has Swift and Chromium
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0 # the API check builds the release
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - run: make demo
      - run: make lint
      - run: make test
      - run: make test-like-a-mac
      - run: make test-swift-api

  apple:
    name: Apple silicon
    runs-on: ${{ inputs.mac || 'macos-26' }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
        id: set-up
      # Each of these runs even if another has failed, so that one run shows every failure.
      - name: Metal and Core ML against the reference, and where Core ML places the ops
        run: |
          d3 convert coreml sample --output "$RUNNER_TEMP/sample" --preset camera
          d3 doctor --model "$RUNNER_TEMP/sample"
      - name: Python tests
        if: ${{ !cancelled() && steps.set-up.outcome == 'success' }}
        env:
          PYTEST_ADDOPTS: --ignore=tests/python/server/test_page.py # Linux has its browser
        run: make test-python
      - name: Swift tests
        if: ${{ !cancelled() && steps.set-up.outcome == 'success' }}
        run: make test-swift
      - name: Build the example app
        if: ${{ !cancelled() && steps.set-up.outcome == 'success' }}
        run: examples/CameraApp/build.sh
      # Nothing else compiles the code under `#if os(iOS)`, or checks availability there.
      - name: Build the libraries and the example app for iOS
        if: ${{ !cancelled() && steps.set-up.outcome == 'success' }}
        run: |
          build() {
            xcodebuild build -quiet -scheme "$1" -destination generic/platform=iOS \
              -derivedDataPath "$RUNNER_TEMP/ios" CODE_SIGNING_ALLOWED=NO
          }
          build D3CoreML
          build D3Camera
          cd examples/CameraApp
          build CameraApp

  real-weights:
    name: Real d3-edge
    if: inputs.real-weights
    runs-on: ${{ inputs.mac }}
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
        id: set-up
      - name: Install what the checkpoint's runtime needs
        run: |
          mkdir results
          pip install --quiet "$(grep -o 'torch==[0-9.]*' pyproject.toml)" torchvision accelerate
      # The revision is the pinned one, so this runs the same code each time.
      - name: float32 against the checkpoint's runtime, which is recorded for the later steps
        run: |
          d3 compare d3-edge,backend=upstream,dtype=float32 d3-edge,dtype=float32 \
            --trust-remote-code --record results/upstream.json | tee results/float32.txt
      - name: The default path and mlx-vlm against the recording
        if: ${{ !cancelled() && hashFiles('results/upstream.json') != '' }}
        run: |
          status=0
          for backend in mlx mlx-vlm; do
            d3 compare results/upstream.json "d3-edge,backend=$backend" |
              tee "results/$backend.txt" || status=1
          done
          exit "$status"
      - name: Core ML against the recording
        if: ${{ !cancelled() && hashFiles('results/upstream.json') != '' }}
        run: |
          d3 convert coreml d3-edge --output "$RUNNER_TEMP/edge" --text-buckets 384 --vision-buckets 320
          d3 compare results/upstream.json "$RUNNER_TEMP/edge" | tee results/coreml.txt
          d3 doctor --model "$RUNNER_TEMP/edge" | tee results/doctor.txt
      - name: The makers' published answers, if D3_GOLDEN on the runner holds them
        if: ${{ !cancelled() && steps.set-up.outcome == 'success' }}
        env:
          D3_TEST_REAL_WEIGHTS: d3-edge
        run: pytest tests/python/host/test_real_weights.py
      - name: Time it
        if: ${{ !cancelled() && steps.set-up.outcome == 'success' }}
        run: >-
          d3 bench --against mlx-vlm --against torch-float32 --against torch-bfloat16
          | tee results/bench.txt
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() && steps.set-up.outcome == 'success' }}
        with:
          name: d3-edge
          path: results/
