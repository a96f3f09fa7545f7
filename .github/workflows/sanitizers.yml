# Runs `lanes` on the example project, through the action in this repository.
name: Sanitizers

on:
  pull_request:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

env:
  PROJECT: tests/fixtures/example
  WORKFLOW: ${{ github.event_name == 'pull_request' && 'pr' || 'nightly' }}

permissions:
  contents: read

jobs:
  plan:
    runs-on: ubuntu-latest
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@v6
      - uses: ./
        with: { install-only: true }
      - name: Plan
        id: plan
        run: |
          matrix=$(lanes plan -C "$PROJECT" --workflow "$WORKFLOW" --format github)
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"

  lane:
    name: ${{ matrix.name }}
    needs: plan
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - uses: actions/checkout@v6
      - uses: ./
        id: lanes
        with:
          directory: ${{ env.PROJECT }}
          lanes: ${{ matrix.lane }}
          workflow: ${{ env.WORKFLOW }}
          shard: ${{ matrix.shard }}
          args: -E '^race$' # that test has a race on purpose
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: lanes-results-${{ matrix.name }}
          path: ${{ steps.lanes.outputs.out }}/${{ matrix.lane }}/results
          overwrite: true

  report:
    needs: lane
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - uses: ./
        with: { install-only: true }
      - uses: actions/download-artifact@v7
        with:
          pattern: lanes-results-*
          path: ${{ runner.temp }}/results
      - name: Merge
        run: lanes report "$RUNNER_TEMP/results" -C "$PROJECT" --workflow "$WORKFLOW" --out "$RUNNER_TEMP/report"
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: lanes-report
          path: ${{ runner.temp }}/report
          overwrite: true
