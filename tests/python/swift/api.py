"""`make test-swift-api`: fail if the Swift libraries break the public API of a release.

SwiftPM takes `package` declarations for public ones (swiftlang/swift#81003). It would report every
change to one, and miss a public declaration that became one. Both are corrected here.
"""

import json
import subprocess
import sys
from pathlib import Path

from swift.run import (
    BUILD,
    PACKAGE,
    ROOT,
    SCRATCH,
    skip_status,
    use_stand_ins,
    why_swift_is_unusable,
)

_LIBRARIES = ["D3Core", "D3CoreML", "D3Camera"]
_BASELINES = SCRATCH / "api"


def public_part(node):
    """A node of the API digester's dump, without its `package` declarations."""
    children = [public_part(each) for each in node.get("children", []) if _is_public(each)]
    return node | {"children": children} if "children" in node else node


def demoted(baseline, current):
    """The names of declarations in a public baseline that have `package` access now."""
    hidden = {each["usr"] for _, each in _declarations(current) if each.get("isInternal")}
    return [name for name, each in _declarations(baseline) if each["usr"] in hidden]


def _is_public(node):
    # Another module's type is listed only for the members that our extensions give it.
    if node.get("isExternal") and node.get("children"):
        return any(map(_is_public, node["children"]))
    return not node.get("isInternal")


def _declarations(node, scope=""):
    for child in node.get("children", []) + node.get("accessors", []):
        if "declKind" in child and "usr" in child:
            name = scope + child["printedName"]
            yield name, child
            yield from _declarations(child, f"{name}.")


def _output(*command):
    return subprocess.check_output(command, text=True, cwd=ROOT).strip()


def _current_api():
    """The digester's dump of the libraries as they were last built."""
    resources = json.loads(_output("swift", "-print-target-info"))["paths"]["runtimeResourcePath"]
    modules = Path(_output("swift", "build", "--show-bin-path", *PACKAGE)) / "Modules"
    dump = _BASELINES / "current.json"
    flags = ["-dump-sdk", "-abort-on-module-fail", "-I", modules, "-o", dump]
    flags += [flag for name in _LIBRARIES for flag in ("-module", name)]
    if sys.platform == "darwin":
        flags += ["-sdk", _output("xcrun", "--show-sdk-path")]
    _output(Path(resources).parents[1] / "bin" / "swift-api-digester", *flags)
    return json.loads(dump.read_text())["ABIRoot"]


def main(release):
    if reason := why_swift_is_unusable():
        return skip_status(reason)
    use_stand_ins()
    try:
        commit = _output("git", "rev-parse", "--verify", "--quiet", f"{release}^{{commit}}")
    except subprocess.CalledProcessError:
        sys.exit(f"this clone lacks the release {release}; run `git fetch --unshallow`")
    if status := subprocess.call(BUILD):  # with the tests, so that either target serves the other
        return status
    diagnose = ["swift", "package", *PACKAGE, "diagnose-api-breaking-changes", commit]
    diagnose += ["--baseline-dir", _BASELINES]
    files = [_BASELINES / commit / f"{name}.json" for name in _LIBRARIES]
    if not all(file.exists() for file in files):
        # This run is only for the baselines that it leaves.
        first = subprocess.run(
            diagnose, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        if not all(file.exists() for file in files):
            sys.exit(first.stdout)
    baselines = [public_part(json.loads(file.read_text())["ABIRoot"]) for file in files]
    for file, baseline in zip(files, baselines, strict=True):
        if not any(_declarations(baseline)):
            sys.exit(f"{file} is empty, so Apple's frameworks or their stand-ins were not found")
        file.write_text(json.dumps({"ABIRoot": baseline}))
    if status := subprocess.call(diagnose):
        return status
    current = _current_api()
    if names := [name for baseline in baselines for name in demoted(baseline, current)]:
        sys.exit(f"public in {release}, but not now: {', '.join(names)}")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
