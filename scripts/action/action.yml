# SPDX-License-Identifier: GPL-2.0
name: softib-run
description: Runs a script in a virtual machine that has software RDMA devices
inputs:
  wheel:
    description: The path of softib's wheel, which may have wildcards, or its URL
    required: true
  run:
    description: The script, for bash. Without one, softib-run is only installed for later steps.
    default: ""
  options:
    description: Options of softib-run, quoted as in a shell
    default: ""
runs:
  using: composite
  steps:
    - run: '"$GITHUB_ACTION_PATH/run"'
      shell: bash
      env:
        INPUT_WHEEL: ${{ inputs.wheel }}
        INPUT_RUN: ${{ inputs.run }}
        INPUT_OPTIONS: ${{ inputs.options }}
