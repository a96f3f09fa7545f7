# Runs the matrix's workflow `pr` on pull requests, and `nightly` every night.
# Lanes, repeat counts and shards are set in the matrix, not here.
name: Sanitizers

on:
  pull_request:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

env:
  # The git URL and revision to install `lanes` from, where the runner does not have it.
  LANES_SOURCE: @SOURCE@
  LANES_REV: "" # a commit; if empty, the default branch as it was when the binary was cached
  PROJECT: @FOLDER@
  WORKFLOW: ${{ github.event_name == 'pull_request' && 'pr' || 'nightly' }}
  BASE: ${{ github.event.pull_request.base.sha }}

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  plan:
    runs-on: ubuntu-latest
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@v6
        with: { fetch-depth: 0, submodules: recursive, persist-credentials: false }
      - uses: actions/cache@v5
        with:
          path: ~/.cargo/bin/lanes
          key: lanes-${{ runner.arch }}-${{ env.LANES_SOURCE }}-${{ env.LANES_REV }}
      - name: Install lanes
        run: command -v lanes || cargo install --locked --git "${LANES_SOURCE:?set it at the top of this workflow}" ${LANES_REV:+--rev "$LANES_REV"} sanitizer-lanes
      - name: Plan
        id: plan
        run: |
          matrix=$(lanes plan -C "$PROJECT" @MATRIX@ --workflow "$WORKFLOW" --changed-since "$BASE" --format github)
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"

  lane:
    name: ${{ matrix.name }}
    needs: plan
    if: needs.plan.outputs.matrix != '{"include":[]}'
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    env:
      LANE: ${{ matrix.lane }}
      SHARD: ${{ matrix.shard }}
      SCCACHE_CACHE_SIZE: 1G
    steps:
      - uses: actions/checkout@v6
        with: { submodules: recursive, persist-credentials: false }
      - uses: actions/cache@v5
        with:
          path: ~/.cargo/bin/lanes
          key: lanes-${{ runner.arch }}-${{ env.LANES_SOURCE }}-${{ env.LANES_REV }}
      - name: Install lanes
        run: command -v lanes || cargo install --locked --git "${LANES_SOURCE:?set it at the top of this workflow}" ${LANES_REV:+--rev "$LANES_REV"} sanitizer-lanes
      - name: Install sccache
        run: command -v sccache || { sudo apt-get update && sudo apt-get install -y sccache; }
      - uses: actions/cache/restore@v5
        id: cache
        with:
          path: ~/.cache/sccache
          key: sccache/${{ matrix.lane }}/${{ github.run_id }}
          restore-keys: sccache/${{ matrix.lane }}/
      - name: Run
        run: |
          lanes run "$LANE" -C "$PROJECT" @MATRIX@ --workflow "$WORKFLOW" --shard "$SHARD" --provision --out "$RUNNER_TEMP/lanes"
      - uses: actions/cache/save@v5
        if: ${{ !cancelled() && startsWith(matrix.shard, '1/') }}
        with:
          path: ~/.cache/sccache
          key: ${{ steps.cache.outputs.cache-primary-key }}
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: lanes-results-${{ matrix.name }}
          path: ${{ runner.temp }}/lanes/${{ matrix.lane }}/results
          overwrite: true

  # Make this job the required check: it fails if any planned lane or shard is red or missing.
  report:
    needs: [plan, lane]
    if: ${{ !cancelled() && needs.plan.outputs.matrix != '{"include":[]}' }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with: { fetch-depth: 0, submodules: recursive, persist-credentials: false }
      - uses: actions/cache@v5
        with:
          path: ~/.cargo/bin/lanes
          key: lanes-${{ runner.arch }}-${{ env.LANES_SOURCE }}-${{ env.LANES_REV }}
      - name: Install lanes
        run: command -v lanes || cargo install --locked --git "${LANES_SOURCE:?set it at the top of this workflow}" ${LANES_REV:+--rev "$LANES_REV"} sanitizer-lanes
      - uses: actions/download-artifact@v7
        with:
          pattern: lanes-results-*
          path: ${{ runner.temp }}/results
      - name: Merge
        env:
          LANE_JOBS: ${{ needs.lane.result }}
        run: |
          lanes report "$RUNNER_TEMP/results" -C "$PROJECT" @MATRIX@ --workflow "$WORKFLOW" --changed-since "$BASE" --out "$RUNNER_TEMP/report"
          test "$LANE_JOBS" = success
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: lanes-report
          path: ${{ runner.temp }}/report
          overwrite: true
