name: Set up
description: Make .venv with the package and its development tools, and put it on the path.

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v7
      with:
        python-version: "3.13"
        cache: pip
        cache-dependency-path: pyproject.toml
    - name: Make the environment
      shell: bash
      run: |
        python -m venv .venv
        echo "$PWD/.venv/bin" >> "$GITHUB_PATH"
    # On Linux the usual build of torch brings gigabytes of CUDA with it.
    - name: Install torch for the CPU, OpenCV's libraries and an MQTT broker
      if: runner.os == 'Linux'
      shell: bash
      run: |
        .venv/bin/pip install --quiet "$(grep -o 'torch==[0-9.]*' pyproject.toml)" \
          --index-url https://download.pytorch.org/whl/cpu
        sudo apt-get update -qq
        sudo apt-get install -y -qq libgl1 libglib2.0-0 mosquitto
    - name: Install the rest
      shell: bash
      run: make .venv/.dev
