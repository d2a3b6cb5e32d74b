"""What the motion gate saves outdoors, what it loses, and what a skipped look costs.

A scripted model answers eight rules about half an hour with six visits, once asked everything
and once behind the gate. The scene is drawn and, with --footage, also real.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from overhead import host_seconds, host_sized_checkpoint
from PIL import Image

import d3_apple
from d3_apple._core.types import Pixels
from d3_apple._sample.scenes import Scene, Visit
from d3_apple._tools.bench.outdoors import RATE, outdoors
from d3_apple._watch.motion import MotionGate

SECONDS, SKIP_STILL, SIZE = 1800, 60, (240, 320)
SAMPLE_SECONDS = 130
VISITS = [
    Visit(start, start + length, colour)
    for start, length, colour in zip(
        (100, 371.5, 702, 1013.5, 1290, 1644.5),
        (10, 5, 20, 8, 15, 12),
        ("red", "blue") * 3,
        strict=True,
    )
]
RULES = {
    "ball": "Is there a ball?",
    **{colour: f"Is there a {colour} ball?" for colour in ("red", "blue")},
    **{side: f"Is there a ball on the {side}?" for side in ("left", "right")},
    **{thing: f"Is there a {thing}?" for thing in ("person", "car", "dog")},
}
LEAST_SAVING, MOST_DELAY, MOST_HOST_SHARE = 15, 2, 0.25

Timeline = dict[tuple[str, str], list[float]]  # the times of each rule's starts, and of its ends


class BallFinder(d3_apple.Model):
    """Finds the ball by its colour in any frame of the window, and counts the questions."""

    name = backend = "scripted"

    def __init__(self) -> None:
        self.questions = 0

    def system_one(
        self, state: Any = None, questions: Any = None, images: Any = None, videos: Any = None
    ) -> Any:
        self.questions += len(questions)
        red, green, blue = np.array([f[::4, ::4].T for f in videos[0].frames], int).swapaxes(0, 1)
        reds, blues = red - np.maximum(green, blue) > 50, (blue - red > 70) & (green >= red - 20)
        left, right = np.array_split(reds | blues, 2, axis=1)
        found = {"ball": reds | blues, "red": reds, "blue": blues, "left": left, "right": right}
        seen = {name for name, pixels in found.items() if pixels.sum() > 20}
        return {"answers": {n: {"type": "noul", "noul": float(n in seen)} for n in questions}}

    def close(self) -> None:
        pass


class FirstGateCounter(BallFinder):
    """Shown every look, counts those that pass the gate of release 4d21dc8.

    That release also asked while a rule counted towards its hold, so this is the least it asked.
    """

    def __init__(self) -> None:
        super().__init__()
        self.passed, self._last, self._skipped = 0, np.array(np.inf), 0

    def system_one(
        self, state: Any = None, questions: Any = None, images: Any = None, videos: Any = None
    ) -> Any:
        blocks = np.array([Image.fromarray(f).reduce(8) for f in videos[0].frames], np.int16)
        self._skipped += 1
        if self._skipped >= SKIP_STILL or np.abs(blocks - self._last).max() > 8:
            self.passed, self._last, self._skipped = self.passed + len(questions), blocks, 0
        return super().system_one(state, questions, images, videos)


def looped(footage: Path, until: float, seed: int) -> Iterator[tuple[float, Pixels]]:
    """The file's first seconds, back and forth, with the visits drawn on them."""
    capture, frames = cv2.VideoCapture(str(footage)), list[Pixels]()
    while capture.grab() and (at := capture.get(cv2.CAP_PROP_POS_MSEC) / 1000) < until:
        if at >= len(frames) / RATE:
            small = cv2.resize(capture.retrieve()[1], SIZE[::-1], interpolation=cv2.INTER_AREA)
            frames.append(np.asarray(small[..., ::-1], np.uint8))
    if not frames:
        sys.exit(f"{footage} is not a video that OpenCV can read")
    balls = Scene(seed, VISITS, SIZE)
    for index, frame in enumerate(islice(cycle(frames + frames[-2:0:-1]), SECONDS * RATE)):
        yield index / RATE, balls.paint(frame.copy(), index / RATE)


def encoded(frames: Iterable[tuple[float, Pixels]], path: Path) -> Path:
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), RATE, SIZE[::-1])
    for _, frame in frames:
        writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
    writer.release()
    return path


def timeline(events: Iterable[Any]) -> Timeline:
    times: Timeline = {}
    for event in events:
        if event["event"] in ("start", "end"):
            times.setdefault((event["rule"], event["event"]), []).append(event["time"])
    return times


def same_events(everything: Timeline, gated: Timeline, visits: Sequence[Visit]) -> bool:
    surplus = [len(gated.get(key, ())) - len(everything.get(key, ())) for key in everything | gated]
    lost, added = sum(max(-n, 0) for n in surplus), sum(max(n, 0) for n in surplus)
    pairs = [
        pair for key in gated for pair in zip(everything.get(key, ()), gated[key], strict=False)
    ]
    delay = max((abs(late - due) for due, late in pairs), default=0)
    found = len(everything.get(("ball", "start"), ()))
    print(
        f"  {found} of {len(visits)} visits and {sum(map(len, everything.values()))} events when "
        f"asked everything; gated, {lost} lost, {added} added, the latest by {delay:g} s"
    )
    return found == len(visits) and lost == added == 0 and delay <= MOST_DELAY


def saving(name: str, clip: Path) -> bool:
    before, now = FirstGateCounter(), BallFinder()
    everything = timeline(d3_apple.watch(before, clip, RULES, looks=True))
    gated = timeline(d3_apple.watch(now, clip, RULES, skip_still=SKIP_STILL))
    ratio = before.passed / now.questions
    print(
        f"{name}: {now.questions:,} questions against 4d21dc8's {before.passed:,} "
        f"(of {before.questions:,} due): {ratio:.1f}x fewer (reach {LEAST_SAVING}x)"
    )
    return same_events(everything, gated, VISITS) and ratio >= LEAST_SAVING


def sample_agrees(clip: Path) -> bool:
    print(f"the sample model, on the first {SAMPLE_SECONDS} s of the drawn scene:")
    rules = {"ball": RULES["ball"]}
    with d3_apple.load("sample") as model:
        everything = timeline(d3_apple.watch(model, clip, rules, looks=True))
        gated = timeline(d3_apple.watch(model, clip, rules, skip_still=SKIP_STILL))
    return same_events(everything, gated, VISITS[:1])


def skipped_look(folder: Path, seed: int) -> bool:
    """In processor time. A `Watcher` also copies each frame, which `watch` need not."""
    model, gate = BallFinder(), MotionGate()
    watcher = d3_apple.Watcher(model, RULES, skip_still=SKIP_STILL)
    pushes, judgements = [], []
    for at, frame in outdoors(seed, SKIP_STILL, size=(720, 1280)):
        asked, start = model.questions, time.process_time()
        watcher.push(frame, at)
        pushed = time.process_time()
        if not gate.moved(at, frame) and model.questions == asked:
            judgements.append(time.process_time() - pushed)
            pushes.append(pushed - start)
    skipped = RATE * statistics.median(pushes)
    made = host_seconds(host_sized_checkpoint(folder / "model"), time.process_time)
    print(
        f"host work at 720p: {skipped * 1000:.1f} ms for a skipped look (the gate takes "
        f"{statistics.median(judgements) * 1000:.1f} ms a frame) against {made * 1000:.1f} ms for "
        f"a whole look: {skipped / made:.2f} (reach {MOST_HOST_SHARE})"
    )
    return skipped / made <= MOST_HOST_SHARE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--footage", type=Path, help="a fixed camera's video, with no visitor")
    parser.add_argument("--until", type=float, default=np.inf, help="seconds of it to use")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)  # Its idle threads spin, which would count as host work.
    with tempfile.TemporaryDirectory() as temporary:
        folder, seed = Path(temporary), arguments.seed
        clip, short = folder / "clip.mp4", outdoors(seed, SAMPLE_SECONDS, VISITS, SIZE)
        held = [
            skipped_look(folder, seed),
            sample_agrees(encoded(short, clip)),
            saving("drawn", encoded(outdoors(seed, SECONDS, VISITS, SIZE), clip)),
        ]
        if footage := arguments.footage:
            held.append(saving(footage.name, encoded(looped(footage, arguments.until, seed), clip)))
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
