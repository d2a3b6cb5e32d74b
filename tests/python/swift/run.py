"""`make test-swift`: build the package while Python makes the fixtures, then run its tests."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).parents[3]
SCRATCH = ROOT / ".build-standins"
FIXTURES = SCRATCH / "fixtures"
REPORT = SCRATCH / "report.xml"
PACKAGE = ["--package-path", ROOT, "--scratch-path", SCRATCH]
BUILD = ["swift", "build", "--build-tests", "--quiet", *PACKAGE]

# A suite that is compiled out or skipped fails nothing by itself, so these are looked for by name.
_REQUIRED = {
    "TokenParity",
    "MediaParity",
    "EngineParity",
    "WatchCases",
    "ScheduleTests",
    "MotionCases",
    "CoreMLParity",
    "CommandTests",
    "DownloadTests",
}
_REQUIRED_ON_LINUX = {"CoreMLEdge", "CameraEdge", "DeviceEdge"}
_MAY_SKIP = "publishedPrompts()"


def write_fixtures():
    from support import vocabulary
    from swift import fixtures, recordings

    shutil.rmtree(FIXTURES, ignore_errors=True)
    folder = fixtures.Folder(FIXTURES)
    cache = ROOT / ".pytest_cache" / "d" / "vocabulary"
    cache.mkdir(parents=True, exist_ok=True)
    fixtures.write_text_cases(folder, vocabulary.rebuild(cache))
    fixtures.write_media_cases(folder)
    fixtures.write_command_case(folder)
    recordings.write_recordings(folder)
    if absence := fixtures.write_published_cases(folder):
        print(f"skipping {_MAY_SKIP}: {absence}", file=sys.stderr)


def not_run(report, required):
    """The required suites that are absent from an xUnit report, and the tests that it skipped."""
    tests = list(ElementTree.fromstring(report).iter("testcase"))
    suites = {test.get("classname").rpartition(".")[2] for test in tests}
    skipped = {test.get("name") for test in tests if test.find("skipped") is not None}
    return sorted(required - suites) + sorted(skipped - {_MAY_SKIP})


def why_swift_is_unusable():
    if not shutil.which("swift"):
        return "swift is not installed"
    # A Mac always has a `swift`, but that of the Command Line Tools cannot build a test.
    probe = ["--package-path", ROOT / "tests/swift/Probe", "--scratch-path", SCRATCH / "probe"]
    build = subprocess.run(
        ["swift", "build", "--target", "Probe", *probe], capture_output=True, text=True
    )
    if build.returncode == 0:
        return None
    lines = (build.stdout + build.stderr).strip().splitlines() or ["it failed without a word"]
    cause = ([line for line in lines if "error: " in line] or lines)[-1].rpartition("error: ")[2]
    return (
        f"this swift cannot build a test ({cause}). It takes Swift 6 or later; on a Mac, install "
        "Xcode and run `sudo xcode-select --switch /Applications/Xcode.app`"
    )


def skip_status(reason):
    """Says why nothing ran, which is a failure only in CI."""
    print(f"the Swift checks did not run: {reason}", file=sys.stderr)
    return int(os.environ.get("CI") == "true")


def use_stand_ins():
    os.environ["D3_STAND_INS"] = "1"  # Package.swift heeds it only on Linux.


def main(arguments):
    """`arguments` go to `swift test`; with any, no suite is required."""
    if reason := why_swift_is_unusable():
        return skip_status(reason)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    use_stand_ins()
    with subprocess.Popen(BUILD) as build:
        write_fixtures()
    if build.returncode:
        return build.returncode
    for stale in SCRATCH.glob("report*.xml"):
        stale.unlink()
    test = ["swift", "test", "--skip-build", "--disable-xctest", "--xunit-output", REPORT]
    if (status := subprocess.call([*test, *PACKAGE, *arguments])) or arguments:
        return status
    [report] = SCRATCH.glob("report*.xml")  # Some releases add to the name.
    required = _REQUIRED | (_REQUIRED_ON_LINUX if sys.platform == "linux" else set())
    if missing := not_run(report.read_text(), required):
        print(f"these Swift tests did not run: {', '.join(missing)}", file=sys.stderr)
    return int(bool(missing))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
