"""Runs the named benchmarks, each in a folder of its own."""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import commands
import runner
import schedules
import zeromq

BENCHMARKS: dict[str, Callable[[Path], None]] = {
    "tiny": runner.tiny,
    "tiny-100k": runner.tiny_100k,
    "busy": runner.busy,
    "spin": runner.spin,
    "start": runner.start,
    "zeromq": zeromq.first_run,
    "zeromq-overlap": zeromq.overlap,
    "zeromq-warm": zeromq.warm,
    "zeromq-hunt": zeromq.hunt,
    "expose": schedules.expose,
    "correct": schedules.correct,
    "first-failure": schedules.first_failure,
    "replay": schedules.replay,
    "commands": commands.scale,
}

names = sys.argv[1:]
if not names or any(name not in BENCHMARKS for name in names):
    sys.exit(f"name some of: {' '.join(BENCHMARKS)}")
with tempfile.TemporaryDirectory() as scratch:
    os.environ["SCCACHE_DIR"] = f"{scratch}/sccache"
    for name in names:
        print(f"== {name}")
        BENCHMARKS[name](Path(scratch))
