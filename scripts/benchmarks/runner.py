"""The native runner beside ctest and xargs, on made-up suites."""

import time
from pathlib import Path
from statistics import median

from tools import CORES, copies, ctest, forget, lanes, must, project, results, timed

EMPTY = "int main(void) { return 0; }\n"
BUSY = "int main(void) { for (volatile long i = 0; i < 400000000; i++) {} }\n"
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


def many(scratch: Path, count: int, with_peers: bool) -> None:
    folder = project(scratch / f"tiny-{count}", "asan", EMPTY, copies(count))
    ours = must(lanes(folder, "run", "asan", "--no-build"))
    listing = ctest(folder, "asan", "--show-only=json-v1")
    print(f"{count} tests: lanes {ours.wall:.1f} s, {ours.wall / count * 1e3:.2f} ms a test, "
          f"largest process {ours.peak_mb:.0f} MB; "
          f"of that, ctest's listing takes {listing.wall:.1f} s and {listing.peak_mb:.0f} MB")
    if with_peers:
        options = "detect_stack_use_after_return=1:check_initialization_order=1"
        start = f"seq {count} | xargs -n1 -P{CORES} build-lanes/asan/build/program"
        bare = must(timed(["sh", "-c", start], folder, {"ASAN_OPTIONS": options}))
        theirs = must(ctest(folder, "asan"))
        print(f"xargs {bare.wall:.1f} s (lanes takes {ours.wall / bare.wall:.2f} of it), "
              f"ctest {theirs.wall:.1f} s ({theirs.wall / ours.wall:.2f}x)")


def tiny(scratch: Path) -> None:
    many(scratch, 10_000, with_peers=True)


def tiny_100k(scratch: Path) -> None:
    many(scratch, 100_000, with_peers=False)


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
    source = f"#define THREADS {CORES}\n#define ROUNDS 3000000\n{SPIN}"
    folder = project(scratch / "spin", "tsan", source, copies(2 * CORES, "TIMEOUT 10"))
    for name in ("first run", "second run"):
        ours = lanes(folder, "run", "tsan", "--no-build")
        print(f"lanes, {name}: {results(folder, 'tsan')['verdict']} in {ours.wall:.1f} s")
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
