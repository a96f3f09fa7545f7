name: lanes
description: Runs a CMake project's tests under sanitizers

inputs:
  lanes:
    description: The lanes to run, separated by spaces. By default, those of the workflow.
  workflow:
    description: The workflow of the matrix to take lanes and repeat counts from.
  shard:
    description: This job's share of the tests, as K/N.
    default: 1/1
  directory:
    description: The project's root.
    default: .
  args:
    description: More arguments for `lanes run`. Quotes group words, and nothing is expanded.
  install-only:
    description: Put `lanes` on PATH for later steps, and run nothing.
    default: "false"

outputs:
  out:
    description: The output folder. A lane's reports are in LANE/results under it.
    value: ${{ runner.temp }}/lanes

runs:
  using: composite
  steps:
    - name: Look for lanes
      id: source
      shell: bash
      run: |
        command -v lanes && exit
        cd "$GITHUB_ACTION_PATH"
        hash=$(find Cargo.toml Cargo.lock src matrix -type f -print0 | sort -z | xargs -0 sha256sum | sha256sum)
        echo "hash=${hash%% *}" >> "$GITHUB_OUTPUT"
        echo "$RUNNER_TEMP/lanes-install/bin" >> "$GITHUB_PATH"
    - uses: actions/cache/restore@v5
      id: binary
      if: steps.source.outputs.hash
      with:
        path: ${{ runner.temp }}/lanes-install
        key: lanes-${{ runner.arch }}-${{ steps.source.outputs.hash }}
    - name: Build lanes
      if: steps.source.outputs.hash && steps.binary.outputs.cache-hit != 'true'
      shell: bash
      run: cargo install --locked --path "$GITHUB_ACTION_PATH" --root "$RUNNER_TEMP/lanes-install"
    - uses: actions/cache/save@v5
      if: steps.source.outputs.hash && steps.binary.outputs.cache-hit != 'true'
      with:
        path: ${{ runner.temp }}/lanes-install
        key: ${{ steps.binary.outputs.cache-primary-key }}

    - name: Install sccache
      if: inputs.install-only != 'true'
      shell: bash
      run: |
        if ! command -v sccache && ! { sudo -n apt-get update && sudo -n apt-get install -y sccache; }; then
          echo "::notice::sccache could not be installed, so this build is not cached"
        fi
    - uses: actions/cache/restore@v5
      id: cache
      if: inputs.install-only != 'true'
      with:
        path: ~/.cache/sccache
        key: sccache/${{ inputs.lanes }}/${{ github.run_id }}
        restore-keys: sccache/${{ inputs.lanes }}/
    - name: Run lanes
      if: inputs.install-only != 'true'
      shell: bash
      env:
        LANES_WORDS: ${{ inputs.lanes }} ${{ inputs.args }}
        LANES_WORKFLOW: ${{ inputs.workflow }}
        LANES_SHARD: ${{ inputs.shard }}
        LANES_DIRECTORY: ${{ inputs.directory }}
      run: |
        xargs -r printf '%s\0' <<< "$LANES_WORDS" > "$RUNNER_TEMP/lanes-words"
        mapfile -d '' words < "$RUNNER_TEMP/lanes-words"
        lanes run -C "$LANES_DIRECTORY" --out "$RUNNER_TEMP/lanes" --shard "$LANES_SHARD" --provision \
          ${LANES_WORKFLOW:+--workflow "$LANES_WORKFLOW"} "${words[@]}"
    - uses: actions/cache/save@v5
      if: ${{ !cancelled() && inputs.install-only != 'true' && startsWith(inputs.shard, '1/') }}
      with:
        path: ~/.cache/sccache
        key: ${{ steps.cache.outputs.cache-primary-key }}
