import pytest

from swift import run

REPORT = """<testsuites><testsuite>
<testcase classname="D3Tests.TokenParity" name="awkwardStates()"/>
<testcase classname="D3Tests.TokenParity" name="publishedPrompts()"><skipped/></testcase>
<testcase classname="D3Tests.EngineParity" name="requests(name:)"><skipped/></testcase>
</testsuite></testsuites>"""


def test_absent_suites_and_skipped_tests_are_found():
    required = {"TokenParity", "EngineParity", "CoreMLEdge"}
    assert run.not_run(REPORT, required) == ["CoreMLEdge", "requests(name:)"]


@pytest.mark.parametrize(
    ("complaint", "words"),
    [
        (None, ["swift is not installed"]),
        (
            "Probe.swift:1:8: error: no such module 'Testing'",
            ["(no such module 'Testing')", "Xcode"],
        ),
        ("error: plugin for module 'TestingMacros' not found", ["TestingMacros", "Xcode"]),
        ("xcode-select: note: No developer tools were found", ["No developer tools", "Xcode"]),
    ],
)
def test_an_unusable_swift_fails_only_in_ci(complaint, words, monkeypatch, tmp_path, capsys):
    if complaint:
        fake = tmp_path / "swift"
        fake.write_text(f'#!/bin/sh\necho Building\necho "{complaint}" >&2\nexit 1\n')
        fake.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CI", raising=False)
    assert run.main([]) == 0
    [line] = capsys.readouterr().err.splitlines()
    assert all(each in line for each in words)
    monkeypatch.setenv("CI", "true")
    assert run.main([]) == 1
