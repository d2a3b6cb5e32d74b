#!/bin/sh
# Fuzzes the JSON parser, the reader of tokenizer.json and the tokenizer, with libFuzzer and
# AddressSanitizer. It takes a toolchain from swift.org, since Xcode's lacks libFuzzer.
#
#     tests/swift/Fuzz/run.sh [SECONDS [TARGET...]]
#
# The corpora, and any input that crashes, hangs or breaks a property, are left in .build-fuzz.
set -eu
root=$(cd "$(dirname "$0")/../../.." && pwd)
core=$root/swift/D3Core
seconds=${1:-60}
if [ $# -gt 1 ]; then shift; else set -- json vocabulary text; fi

mkdir -p "$root/.build-fuzz"
cd "$root/.build-fuzz"
swiftc -O -wmo -g -sanitize=fuzzer,address -parse-as-library -swift-version 6 -package-name d3 \
    -D LIBFUZZER -o fuzz "$core"/D3Error.swift "$core"/Keyed.swift "$core"/JSON/*.swift \
    "$core"/Text/BytePairTokenizer.swift "$core"/Text/Normalization.swift \
    "$core"/Text/Vocabulary.swift "$core"/Text/WordSplitter.swift \
    "$root"/tests/swift/D3Tests/Support/FuzzTarget.swift "$root"/tests/swift/Fuzz/Entry.swift

# Swift's runtime keeps some memory until exit, and its backtracer hangs under the sanitizer.
export ASAN_OPTIONS=detect_leaks=0 SWIFT_BACKTRACE=enable=no
for target; do
    mkdir -p "$target"
    TARGET=$target ./fuzz "$target" -seed=1 -timeout=5 -max_total_time="$seconds" \
        -artifact_prefix="$target-" 2>"$target.log" ||
        { tail -n 40 "$target.log"; exit 1; }
    echo "$target: $(grep ^Done "$target.log")"
done
