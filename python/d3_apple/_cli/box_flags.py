"""The options of `d3 ask` that ask where something is, and that draw the answers."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option


@dataclass(frozen=True, kw_only=True)
class BoxFlags:
    box: Annotated[
        list[str] | None, Option(metavar="WHAT", help="Ask where it is (d3-turbo and d3-ultra).")
    ] = None
    at: Annotated[
        list[float] | None,
        Option(metavar="SECONDS", min=0, help="Ask each --box of a video, then."),
    ] = None
    track: Annotated[
        list[str] | None, Option(metavar="WHAT", help="Ask where it is all through a video.")
    ] = None
    rate: Annotated[
        int | None, Option(metavar="1|2", min=1, help="A --track's boxes a second. [default: 1]")
    ] = None
    draw: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the boxes into a .png, .jpg or .webp.")
    ] = None

    def added_to(self, questions: dict[str, Any]) -> dict[str, Any]:
        if self.at and not self.box:
            raise BadParameter("--at is the time of a --box; a --track covers the whole video")
        if self.rate and not self.track:
            raise BadParameter("--rate is the rate of a --track; give one")
        moments = [{"at": at} for at in self.at or ()] or [{}]
        rate = {"rate": self.rate} if self.rate else {}
        by_type: dict[str, list[tuple[str, Mapping[str, float]]]] = {
            "box": [(text, moment) for text in self.box or () for moment in moments],
            "track": [(text, rate) for text in self.track or ()],
        }
        added = {}
        for kind, asked in by_type.items():
            for number, (text, more) in enumerate(asked, start=1):
                if not text.strip():
                    raise BadParameter(f"--{kind} is empty; say what to find")
                if (key := f"{kind}{number}") in questions:
                    raise BadParameter(f"the question id {key!r} of --questions is also a flag's")
                added[key] = {"type": kind, "instructions": text, **more}
        return questions | added
