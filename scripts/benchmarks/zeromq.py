"""ZeroMQ under TSan. ZEROMQ names a folder with its source."""

import os
import re
import shutil
import time
from collections import Counter
from pathlib import Path

from tools import CORES, ctest, forget, lanes, must, results, timed

# The first cannot work under TSan, and the second collides with other tests.
LEFT_OUT = "^(test_fork|test_filter_ipc)$"
REPEATS = 5
HUNT_SECONDS = 600
SCRIPT = f"""
cmake -B script -G Ninja -DCMAKE_BUILD_TYPE=RelWithDebInfo \\
  -DCMAKE_C_FLAGS=-fsanitize=thread -DCMAKE_CXX_FLAGS=-fsanitize=thread \\
  -DCMAKE_C_COMPILER_LAUNCHER=sccache -DCMAKE_CXX_COMPILER_LAUNCHER=sccache
ninja -C script
[ -z "$TEST" ] || ctest --test-dir script -j{CORES} -E '{LEFT_OUT}'
"""


def built(scratch: Path) -> Path:
    folder = scratch / "zeromq"
    if not folder.exists():
        shutil.copytree(os.environ["ZEROMQ"], folder, symlinks=True)
    (folder / "lanes.yaml").unlink(missing_ok=True)
    must(lanes(folder, "run", "tsan", "--build-only"))
    return folder


def summary(folder: Path) -> str:
    run = results(folder, "tsan")
    plain = [test["name"] for test in run["tests"] if test["failures"] and not test["findings"]]
    ids = sorted(finding["id"] for finding in run["findings"])
    return f"findings {ids}, failures with no report {plain}"


def first_run(scratch: Path) -> None:
    folder = built(scratch)
    forget(folder, "tsan")
    theirs = ctest(folder, "tsan", "-E", LEFT_OUT)
    print(f"ctest {theirs.wall:.1f} s")
    for _ in range(5):
        forget(folder, "tsan")
        ours = lanes(folder, "run", "tsan", "--no-build", "-E", LEFT_OUT)
        longest = max(test["seconds"] for test in results(folder, "tsan")["tests"])
        print(f"lanes {ours.wall:.1f} s ({theirs.wall / ours.wall:.2f}x), "
              f"longest test {longest:.1f} s, {summary(folder)}")


def overlap(scratch: Path) -> None:
    folder = built(scratch)
    if not results(folder, "tsan")["tests"]:
        lanes(folder, "run", "tsan", "--no-build", "-E", LEFT_OUT)
    tests = results(folder, "tsan")["tests"]
    short = [test["name"] for test in tests if test["status"] == "passed" and test["seconds"] < 3]
    (folder / "lanes.yaml").write_text(
        "lanes: { tsan: { sanitizers: [thread], stress: [{ overlap: true }] } }"
    )
    names = f"^({'|'.join(short)})$"
    ours = lanes(folder, "run", "tsan", "--no-build", "-R", names, "--repeat", str(REPEATS))
    runs = sum(test["runs"] for test in results(folder, "tsan")["tests"])
    theirs = ctest(folder, "tsan", "-R", names, "--repeat", f"until-fail:{REPEATS + 1}")
    their_runs = len(re.findall(r"Test +#", theirs.output))
    print(f"{len(short)} tests: lanes {runs} runs in {ours.wall:.1f} s ({ours.cpu:.1f} s of CPU), "
          f"ctest {their_runs} runs in {theirs.wall:.1f} s: "
          f"{(runs / ours.wall) / (their_runs / theirs.wall):.2f}x; {summary(folder)}")


def warm(scratch: Path) -> None:
    folder = built(scratch)
    must(timed(["sh", "-ec", SCRIPT], folder))
    shutil.rmtree(folder / "script")
    theirs = timed(["sh", "-ec", SCRIPT], folder, {"TEST": "1"})
    timed(["sccache", "--stop-server"], folder)
    shutil.rmtree(folder / "build-lanes")
    ours = lanes(folder, "run", "tsan", "-E", LEFT_OUT)
    run = results(folder, "tsan")
    stages = ", ".join(f"{stage['stage']} {stage['seconds']:.1f}" for stage in run["stages"])
    print(f"lanes {ours.wall:.1f} s ({stages}; {run['cache']}), "
          f"script {theirs.wall:.1f} s: {theirs.wall / ours.wall:.2f}x")


def hunt(scratch: Path) -> None:
    folder = built(scratch)
    lanes(folder, "hunt", "tsan", "--no-build", "-E", LEFT_OUT, "--keep-going",
          "--for", str(HUNT_SECONDS))
    run = results(folder, "tsan")
    print(f"lanes hunt: {sum(test['runs'] for test in run['tests'])} runs")
    for finding in run["findings"]:
        print(f"  {finding['id']} {finding['kind']} {finding['file']}:{finding['line']}: "
              f"{finding['hits']} of {finding['runs']} runs of {finding['tests']}")
    for test in run["tests"]:
        if test["failures"] and not test["findings"] or test.get("notes"):
            print(f"  {test['name']}: {test['failures']} of {test['runs']} runs, "
                  f"{test.get('reason')}, {test.get('notes')}")

    deadline, runs = time.monotonic() + HUNT_SECONDS, 0
    reports: Counter[str] = Counter()
    failed: Counter[str] = Counter()
    while (left := deadline - time.monotonic()) > 1:
        command = ["timeout", f"{left:.0f}", "ctest", f"-j{CORES}", "--output-on-failure"]
        output = timed([*command, "-E", LEFT_OUT], folder / "build-lanes/tsan/build").output
        runs += len(re.findall(r"Test +#", output))
        failed.update(re.findall(r"Test +#\d+: (\S+) \.*\*\*\*(?!Skipped)", output))
        reports.update(re.findall(r"SUMMARY: ThreadSanitizer: .*?([^/ ]+:\d+)", output))
    print(f"plain repeats: {runs} runs, failures {dict(failed)}, reports at {dict(reports)}")
