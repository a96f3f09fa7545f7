"""Timing a command, and making small projects."""

import json
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

LANES = os.environ["LANES"]
CORES = len(os.sched_getaffinity(0))
REPOSITORY = Path(__file__).resolve().parents[2]


@dataclass
class Timed:
    code: int
    output: str
    wall: float
    cpu: float
    peak_mb: float


def timed(command: list[str], folder: Path, env: dict[str, str] | None = None) -> Timed:
    """CPU time and peak memory cover the command and all that it waited for."""
    start = time.monotonic()
    child = subprocess.Popen(
        command, cwd=folder, env=os.environ | (env or {}), text=True, errors="replace",
        stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
    )
    assert child.stdout
    output = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    cpu = usage.ru_utime + usage.ru_stime
    return Timed(child.returncode, output, time.monotonic() - start, cpu, usage.ru_maxrss / 1024)


def must(run: Timed, *codes: int) -> Timed:
    if run.code not in (codes or (0,)):
        raise SystemExit(f"exit code {run.code}:\n{run.output[-3000:]}")
    return run


def lanes(folder: Path, *args: str) -> Timed:
    """A run that ends with a verdict on the code."""
    return must(timed([LANES, *args], folder), 0, 1)


def ctest(folder: Path, lane: str, *args: str) -> Timed:
    return timed(["ctest", f"-j{CORES}", *args], folder / "build-lanes" / lane / "build")


def results(folder: Path, lane: str) -> Any:
    return json.loads((folder / "build-lanes" / lane / "results/results.json").read_bytes())


def forget(folder: Path, lane: str) -> None:
    """Drops what either tool remembers of earlier runs."""
    for name in ("history.json", "build/Testing/Temporary/CTestCostData.txt"):
        (folder / "build-lanes" / lane / name).unlink(missing_ok=True)


def project(folder: Path, lane: str, source: str, tests: str) -> Path:
    """Builds the program `program` from `source`; `tests` is the CMake that adds its tests."""
    folder.mkdir()
    (folder / "program.c").write_text(source)
    (folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(benchmark C)\nenable_testing()\n"
        f"add_executable(program program.c)\ntarget_link_libraries(program -pthread)\n{tests}\n"
    )
    must(lanes(folder, "run", lane, "--build-only"))
    return folder


def copies(count: int, properties: str = "") -> str:
    more = f"set_tests_properties(t${{i}} PROPERTIES {properties})" if properties else ""
    test = "add_test(NAME t${i} COMMAND program)"
    return f"foreach(i RANGE 1 {count})\n{test}\n{more}\nendforeach()"
