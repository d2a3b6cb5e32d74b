"""The options that say what to look for in video, and how, for `d3 watch` and `d3 find`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Unpack

from typer import BadParameter, Option

from .._core.limits import over_limit
from .options import ModelFlags

if TYPE_CHECKING:
    from .._watch.rules import Rule
    from .._watch.settings import Options, Settings


@dataclass(frozen=True, kw_only=True)
class LookFlags:
    noul: Annotated[
        list[str] | None, Option(metavar="QUESTION", help="Watch for a yes. Repeat as needed.")
    ] = None
    rules: Annotated[
        str | None, Option(metavar="FILE", help="Rules in TOML. [default: the bundle's own]")
    ] = None
    window: Annotated[float, Option(metavar="SECONDS", help="How much each look covers.")] = 2
    step: Annotated[float, Option(metavar="SECONDS", help="The time between looks.")] = 1
    rate: Annotated[float, Option(metavar="FPS", help="Frames a second for the model.")] = 2
    crop: Annotated[
        str | None,
        Option(metavar="L,T,R,B", help="The edges to keep, from 0 to 1: 0.5,0,1,1 is the right."),
    ] = None
    skip_still: Annotated[
        float | None,
        Option(metavar="SECONDS", help="Skip the model while nothing moves, for up to this long."),
    ] = None
    mask: Annotated[
        list[str] | None,
        Option(metavar="L,T,R,B", help="With --skip-still: ignore motion here. Repeat as needed."),
    ] = None

    def questions(self) -> dict[str, str]:
        return {f"noul{number}": text for number, text in enumerate(self.noul or (), start=1)}

    def named_rules(self, flags: ModelFlags) -> "dict[str, Rule]":
        rules = self._given_rules(flags)
        if len(rules) > (limits := flags.limits()).questions:
            raise over_limit(limits, "questions", f"there are {len(rules):,} rules")
        return rules

    def _given_rules(self, flags: ModelFlags) -> "dict[str, Rule]":
        from .._watch.rules import as_rules, from_tables, read_rules

        if self.rules is None and not self.noul:
            from .._load import bundled_rules

            if tables := bundled_rules(flags.model, flags.revision):
                return from_tables(tables)
            raise BadParameter('say what to watch for, with --noul "QUESTION" or --rules FILE')
        written = {} if self.rules is None else read_rules(self.rules)
        for name in sorted(written.keys() & self.questions().keys()):
            raise BadParameter(
                f"{self.rules} has a rule {name}, which is also a --noul's name; rename it"
            )
        return as_rules({**written, **self.questions()})

    def settings(self, flags: ModelFlags, **others: "Unpack[Options]") -> "Settings":
        """These take over --max-pixels: the watch resizes the frames, even for a server."""
        from .._watch.settings import MAX_PIXELS, Settings, read_box

        options: Options = {
            "window": self.window,
            "step": self.step,
            "rate": self.rate,
            "crop": None if self.crop is None else read_box(self.crop, "--crop"),
            "max_pixels": MAX_PIXELS if flags.max_pixels is None else flags.max_pixels,
            "skip_still": self.skip_still,
            "masks": [read_box(box, "--mask") for box in self.mask or ()],
        }
        return Settings(**options | others)
