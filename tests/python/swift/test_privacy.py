"""The privacy manifest declares the required-reason APIs that the libraries use, and no others."""

import plistlib
import re

from swift.run import ROOT

# From Apple's "Describing use of required reason API".
APIS = {
    "FileTimestamp": r"(creation|[mM]odification)Date|\b[fl]?stat(at)?\(|getattrlist",
    "SystemBootTime": r"systemUptime|mach_absolute_time",
    "DiskSpace": r"volume(Available|Total)Capacity|system(Free)?Size|statv?fs",
    "ActiveKeyboards": r"activeInputModes",
    "UserDefaults": r"UserDefaults|AppStorage",
}


def test_the_manifest_matches_the_sources():
    sources = "".join(file.read_text() for file in ROOT.glob("swift/D3*/**/*.swift"))
    used = {name for name, pattern in APIS.items() if re.search(pattern, sources)}
    manifest = plistlib.loads((ROOT / "swift/D3Core/PrivacyInfo.xcprivacy").read_bytes())
    declared = {
        entry["NSPrivacyAccessedAPIType"].removeprefix("NSPrivacyAccessedAPICategory")
        for entry in manifest["NSPrivacyAccessedAPITypes"]
        if entry["NSPrivacyAccessedAPITypeReasons"]
    }
    assert declared == used
    assert '.copy("PrivacyInfo.xcprivacy")' in (ROOT / "Package.swift").read_text()
