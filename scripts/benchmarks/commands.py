"""The other commands, each on an input and on one ten times its size."""

import json
import os
import shutil
from pathlib import Path

from tools import REPOSITORY, copies, lanes, must, project, results


def plan(folder: Path, count: int) -> float:
    lane = "{ sanitizers: [thread], paths: ['src/%d/**'], test: { names: '^t%d' } }"
    matrix = "lanes:\n" + "".join(f"  l{i}: {lane % (i, i)}\n" for i in range(count))
    (folder / "many.yaml").write_text(matrix)
    return must(lanes(folder, "plan", "--matrix", "many.yaml")).wall


def audit(scratch: Path, count: int) -> float:
    """Compiling that many objects is not what is measured, so one is linked under each name."""
    library = f"""foreach(i RANGE 1 {count})
  file(TOUCH ${{PROJECT_BINARY_DIR}}/u${{i}}.c)
  list(APPEND sources ${{PROJECT_BINARY_DIR}}/u${{i}}.c)
endforeach()
add_library(units OBJECT EXCLUDE_FROM_ALL ${{sources}})"""
    folder = project(scratch / f"audit-{count}", "asan", "int main(void) {}", library)
    objects = folder / "build-lanes/asan/build/CMakeFiles"
    for i in range(1, count + 1):
        shutil.copy(objects / "program.dir/program.c.o", objects / f"units.dir/u{i}.c.o")
    os.utime(folder / "program.c")
    must(lanes(folder, "run", "asan", "--build-only"))
    run = results(folder, "asan")
    assert run["audit"]["instrumented"] == count + 1, run["audit"]
    return next(float(stage["seconds"]) for stage in run["stages"] if stage["stage"] == "audit")


def report(folder: Path, count: int) -> float:
    run = json.loads((REPOSITORY / "tests/fixtures/results/race.json").read_bytes())
    failed = next(test for test in run["tests"] if test["findings"])
    ids = [f"{i:08x}" for i in range(count // 100)]
    run["findings"] = [run["findings"][0] | {"id": id, "tests": [id]} for id in ids]
    run["tests"] = [failed | {"name": id, "findings": [id]} for id in ids] + [
        {"name": f"t{i}", "status": "passed", "runs": 1, "failures": 0, "findings": []}
        for i in range(count - len(ids))
    ]
    (folder / f"in-{count}").mkdir()
    (folder / f"in-{count}/results.json").write_text(json.dumps(run))
    return lanes(folder, "report", f"in-{count}", "--out", f"out-{count}").wall


def scale(scratch: Path) -> None:
    folder = project(scratch / "commands", "asan", "int main(void) {}", copies(1))
    print(f"doctor, two lanes: {must(lanes(folder, 'doctor')).wall:.2f} s")
    print(f"plan: 500 lanes {plan(folder, 500):.2f} s, 5,000 {plan(folder, 5000):.2f} s")
    print(f"audit: 2,000 objects {audit(scratch, 2000):.2f} s, "
          f"20,000 {audit(scratch, 20000):.2f} s")
    print(f"report: 10,000 tests {report(folder, 10_000):.2f} s, "
          f"100,000 {report(folder, 100_000):.2f} s")
    repeats = project(scratch / "repeats", "ubsan", "int main(void) {}", copies(1))
    (repeats / "lanes.yaml").write_text(
        "lanes: { ubsan: { sanitizers: [undefined], stress: [{ overlap: true }] } }"
    )
    for count in (10_000, 100_000):
        run = must(lanes(repeats, "run", "ubsan", "--no-build", "--repeat", str(count)))
        print(f"{count} repeats: {run.wall:.1f} s, {run.peak_mb:.0f} MB")
