"""Perturbed repeats beside plain ones and beside LLVM's adaptive delay."""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import geometric_mean, mean

from tools import CORES, REPOSITORY, Timed, lanes, must, results, timed

COMPILERS = ("gcc", "clang-19")
# The goals are stated for these. The other programs in the folder are reported beside them.
GOAL = [
    f"bug_{name}" for name in (
        "batch_total", "late_subscriber", "ledger_audit", "lost_wakeup", "refcount_revival",
        "rwlock_intern", "seat_booking", "trylock_fallback",
    )
]
BUDGET = 1000


def built(scratch: Path, compiler: str) -> Path:
    folder = scratch / f"schedules-{compiler}"
    if not folder.exists():
        shutil.copytree(REPOSITORY / "tests/fixtures/schedules", folder)
        (folder / "lanes.yaml").write_text(
            f"lanes: {{ tsan: {{ sanitizers: [thread], toolchain: {compiler} }} }}"
        )
        must(lanes(folder, "run", "tsan", "--build-only"))
    return folder


def hunt(folder: Path, tests: str, *args: str) -> Timed:
    return lanes(folder, "hunt", "tsan", "--no-build", "-R", tests, *args)


def expose(scratch: Path) -> None:
    for compiler in COMPILERS:
        folder, tries = built(scratch, compiler), []
        for _ in range(10):
            lanes(folder, "run", "tsan", "--no-build", "--repeat", "100", "-R", "^bug_")
            tests = results(folder, "tsan")["tests"]
            tries.append({test["name"] for test in tests if not test["failures"]})
        missed = {name: sum(name in each for each in tries) for name in set().union(*tries)}
        whole = sum(not each & set(GOAL) for each in tries)
        print(f"{compiler}: all 8 in {whole} of 10 tries; of all {len(tests)}, missed: {missed}")


def correct(scratch: Path) -> None:
    for compiler in COMPILERS:
        folder = built(scratch, compiler)
        hunt(folder, "^ok_", "--keep-going", "--runs", os.environ.get("RUNS", "10000"))
        for test in results(folder, "tsan")["tests"]:
            program = [str(folder / "build-lanes/tsan/build" / test["name"])]
            pairs = [
                [timed(program, folder, {"LANES_SEED": str(each)}).wall * 1e3 for each in (0, seed)]
                for seed in range(1, 61)
            ]
            plain, perturbed = map(mean, zip(*pairs))
            print(f"{compiler} {test['name']}: {test['failures']} of {test['runs']} runs failed; "
                  f"{plain:.1f} ms plain, {perturbed:.1f} ms perturbed")


def compile_plain(folder: Path, name: str, compiler: str, flags: list[str]) -> str:
    """As a user without lanes would build it."""
    source = next(folder.glob(f"{name}.c*"))
    if source.suffix == ".cpp":
        flags = [*flags, "-std=c++17", "-lstdc++", "-lm"]
    program = f"{folder}/{name}-{Path(compiler).name}"
    command = [compiler, "-O1", "-g1", "-fsanitize=thread", "-pthread", str(source), *flags]
    must(timed([*command, "-o", program], folder))
    return program


def ctest_cost(folder: Path, name: str, compiler: str) -> tuple[float, int]:
    """CPU seconds and failures over the budget, starting ctest again after each failure."""
    suite = folder / f"ctest-{name}"
    suite.mkdir()
    program = compile_plain(folder, name, compiler, [])
    (suite / "CTestTestfile.cmake").write_text(f"add_test(t {program})")
    cpu, failures, left = 0.0, 0, BUDGET
    while left > 1:
        run = timed(["ctest", "--repeat", f"until-fail:{left}"], suite)
        cpu, failures = cpu + run.cpu, failures + (run.code != 0)
        left -= len(re.findall(r"Test +#", run.output))
    return cpu, failures


def adaptive_cost(folder: Path, name: str) -> tuple[float, int]:
    flags = ["--no-default-config", "--sysroot=/", "--gcc-toolchain=/usr"]
    program = compile_plain(folder, name, os.environ["CLANG_23"], flags)
    options = {"TSAN_OPTIONS": "enable_adaptive_delay=1"}
    with ThreadPoolExecutor(CORES) as pool:
        runs = list(pool.map(lambda _: timed([program], folder, options), range(BUDGET)))
    return sum(run.cpu for run in runs), sum(run.code != 0 for run in runs)


def show(label: str, costs: list[tuple[float, int]]) -> float:
    """A program that never failed counts as failing in its next run, which gives a bound."""
    each = geometric_mean(cpu / max(failures, 1) for cpu, failures in costs)
    bound = "at least " if any(not failures for _, failures in costs) else ""
    print(f"{label}: {bound}{each * 1e3:.0f} ms of CPU a failure; "
          f"failures {[failures for _, failures in costs]}")
    return each


def first_failure(scratch: Path) -> None:
    folder = built(scratch, COMPILERS[0])
    adaptive = show("LLVM 23", [adaptive_cost(folder, name) for name in GOAL])
    for compiler in COMPILERS:
        folder, costs = built(scratch, compiler), []
        for name in GOAL:
            run = hunt(folder, f"^{name}$", "--keep-going", "--runs", "300")
            costs.append((run.cpu, results(folder, "tsan")["tests"][0]["failures"]))
        ours = show(f"lanes, {compiler}, 300 runs", costs)
        plain = show(f"ctest, {compiler}", [ctest_cost(folder, name, compiler) for name in GOAL])
        print(f"  {plain / ours:.0f}x less than ctest, {adaptive / ours:.1f}x less than LLVM 23")


def replay(scratch: Path) -> None:
    for compiler in COMPILERS:
        folder, rates = built(scratch, compiler), {}
        for name in GOAL:
            seeds: list[int] = []
            while len(seeds) < 5:
                hunt(folder, f"^{name}$", "--runs", "2000")
                failure = results(folder, "tsan")["tests"][0].get("failure", {})
                seeds += [failure["seed"]] if "seed" in failure else []
            failures = 0
            for seed in seeds:
                hunt(folder, f"^{name}$", "--keep-going", "--seed", str(seed), "--runs", "10")
                failures += results(folder, "tsan")["tests"][0]["failures"]
            rates[name] = f"{failures}/50"
        print(f"{compiler}: {rates}")
