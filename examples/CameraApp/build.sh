#!/bin/sh
# Builds the app on a Mac and prints its path. macOS shows a window and asks for the camera only
# for a signed app bundle, which SwiftPM does not make.
#
#     examples/CameraApp/build.sh [BUNDLE]    # BUNDLE is copied in as the resource "model"
set -eu
bundle=${1:+$(cd "$1" && pwd)}
cd "$(dirname "$0")"

swift build --configuration release >&2
app="$PWD/.build/CameraApp.app"
rm -rf "$app"
mkdir -p "$app/Contents/MacOS" "$app/Contents/Resources"
if [ -n "$bundle" ]; then cp -RL "$bundle" "$app/Contents/Resources/model"; fi
cp Info.plist "$app/Contents/"
cp "$(swift build --configuration release --show-bin-path)/CameraApp" "$app/Contents/MacOS/"
codesign --force --sign - "$app" >&2
echo "$app"
