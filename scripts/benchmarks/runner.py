"""The native runner beside ctest and xargs, on made-up suites."""

import time
from pathlib import Path
from statistics import median

from tools import CORES, copies, ctest, forget, lanes, must, project, results, timed

EMPTY = "int main(void) { return 0; }\n"
BUSY = "int main(void) { for (volatile long i = 0; i < 4000000000; i++) {} }\n"
# One thread for each core. They pass a turn around, and spin while they wait for it.
SPIN = """
#include <pthread.h>
#include <stdatomic.h>
static atomic_long turn;
static void *play(void *seat) {
  for (long next = (long)seat; next < ROUNDS; next += THREADS) {
    while (atomic_load_explicit(&turn, memory_order_relaxed) != next) {}
    atomic_store_explicit(&turn, next + 1, memory_order_relaxed);
  }
  return 0;
}
int main(void) {
  pthread_t threads[THREADS];
  for (long i = 0; i < THREADS; i++) pthread_create(&threads[i], 0, play, (void *)i);
  for (long i = 0; i < THREADS; i++) pthread_join(threads[i], 0);
}
"""
CLOCK = """
#include <stdio.h>
#include <time.h>
int main(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  fprintf(fopen("started", "w"), "%ld.%09ld", now.tv_sec, now.tv_nsec);
}
"""


def run_tiny(folder: Path, count: int) -> float:
    forget(folder, "asan")
    run = must(lanes(folder, "run", "asan", "--no-build"))
    print(f"lanes {run.wall:.1f} s, {run.wall / count * 1e3:.2f} ms a test, "
          f"largest process {run.peak_mb:.0f} MB")
    return run.wall


def run_bare(folder: Path, count: int) -> float:
    options = {"ASAN_OPTIONS": "detect_stack_use_after_return=1:check_initialization_order=1"}
    xargs = f"seq {count} | xargs -n1 -P{CORES} build-lanes/asan/build/program"
    return must(timed(["sh", "-c", xargs], folder, options)).wall


def tiny(scratch: Path) -> None:
    folder = project(scratch / "tiny", "asan", EMPTY, copies(10_000))
    pairs = [(run_tiny(folder, 10_000), run_bare(folder, 10_000)) for _ in range(3)]
    ours, bare = (median(pair[side] for pair in pairs) for side in (0, 1))
    theirs = must(ctest(folder, "asan")).wall
    print(f"lanes {ours:.1f} s, xargs {bare:.1f} s ({ours / bare - 1:+.1%}), ctest {theirs:.1f} s")


def tiny_100k(scratch: Path) -> None:
    folder = project(scratch / "tiny-100k", "asan", EMPTY, copies(100_000))
    run_tiny(folder, 100_000)
    listing = ctest(folder, "asan", "--show-only=json-v1")
    print(f"of that, ctest's listing takes {listing.wall:.1f} s and {listing.peak_mb:.0f} MB")
    print(f"xargs {run_bare(folder, 100_000):.1f} s")


def busy(scratch: Path) -> None:
    folder = project(scratch / "busy", "asan", BUSY, copies(12 * CORES))
    pairs = []
    for _ in range(3):
        forget(folder, "asan")
        pairs.append((must(lanes(folder, "run", "asan", "--no-build")).wall,
                      must(ctest(folder, "asan")).wall))
    ours, theirs = (median(pair[side] for pair in pairs) for side in (0, 1))
    print(f"lanes {ours:.2f} s, ctest {theirs:.2f} s: {ours / theirs - 1:+.1%}")


def spin(scratch: Path) -> None:
    source = f"#define THREADS {CORES}\n#define ROUNDS 10000000\n{SPIN}"
    folder = project(scratch / "spin", "tsan", source, copies(2 * CORES, "TIMEOUT 5"))
    for name in ("first run", "second run"):
        ours = lanes(folder, "run", "tsan", "--no-build")
        print(f"lanes, {name}: {results(folder, 'tsan')['verdict']} in {ours.wall:.1f} s, "
              f"runs {[test['runs'] for test in results(folder, 'tsan')['tests']]}")
    theirs = ctest(folder, "tsan")
    print(f"ctest: {theirs.output.count('***Timeout')} timeouts in {theirs.wall:.1f} s")


def start(scratch: Path) -> None:
    for name, more in (("plain", ""), ("globbing", "file(GLOB all CONFIGURE_DEPENDS *.c)")):
        folder = project(scratch / f"start-{name}", "tsan", CLOCK, f"{copies(1)}\n{more}")
        build = folder / "build-lanes/tsan/build"
        ours, theirs = [], []
        for _ in range(15):
            before = time.monotonic()
            must(lanes(folder, "run", "tsan"))
            ours.append(float((build / "started").read_text()) - before)
            listing = ctest(folder, "tsan", "--show-only=json-v1")
            theirs.append(must(timed(["ninja"], build)).wall + listing.wall)
        print(f"{name} project: first test starts after {median(ours) * 1e3:.0f} ms; "
              f"ninja and ctest's listing take {median(theirs) * 1e3:.0f} ms")
