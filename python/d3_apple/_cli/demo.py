"""`d3 demo`: the sample model's real answers about a text, an image and a clip."""

from collections.abc import Mapping
from typing import Annotated, Any

from typer import BadParameter, Option

from .._checkpoints.catalog import DEFAULT_MODEL, SAMPLE
from .._core.errors import D3Error
from .options import Json, ModelFlags
from .terminal import complain, console, print_json

_NEXT = f"""\
  d3 models
  d3 ask --state "My parcel is late" --choice "Which team should handle this?" billing,shipping
  d3 ask --video clip.mp4 --noul "Is the door open?"
The first question downloads {DEFAULT_MODEL}; add --model {SAMPLE} to stay offline."""


def demo(
    backend: Annotated[str | None, Option(help="mlx or mlx-vlm. [default: mlx]")] = None,
    cameras: Annotated[
        bool, Option("--cameras", help="Instead, watch drawn cameras on a dashboard.")
    ] = False,
    port: Annotated[
        int | None, Option(min=0, max=65535, help="With --cameras. [default: any free one]")
    ] = None,
    json: Json = False,
) -> None:
    """Try the sample model on a text, an image and a clip, offline."""
    if cameras:
        _watch_drawn_cameras(ModelFlags(model=SAMPLE, backend=backend), port or 0, json)
        return
    if port is not None:
        raise BadParameter("--port is the dashboard's; add --cameras")
    from .. import _sample as sample
    from .._tools.tables.request import Request
    from .bars import show_answers

    image, clip, about_media = sample.DEMO_IMAGE, sample.DEMO_VIDEO, sample.MEDIA_QUESTIONS
    cases = {
        "text": (Request(sample.DEMO_TEXT, sample.TEXT_QUESTIONS), sample.DEMO_TEXT_LABELS),
        "picture": (Request(None, about_media, images=(str(image),)), sample.DEMO_IMAGE_LABELS),
        "video": (Request(None, about_media, videos=(str(clip),)), sample.DEMO_VIDEO_LABELS),
    }
    screen, responses, mistakes = console(), {}, []
    with ModelFlags(model=SAMPLE, backend=backend).load() as model:
        for name, (request, labels) in cases.items():
            responses[name] = response = request.ask(model)
            mistakes += [f"{name}: {mistake}" for mistake in _mistakes(response["answers"], labels)]
            if not json:
                shown = request.state or (*request.images, *request.videos)[0]
                screen.print(f"\n{name.capitalize()}", style="bold underline", end="  ")
                screen.print(f"{shown}\n", soft_wrap=True)
                show_answers(screen, response, request.questions)
    if json:
        print_json(responses)
    if mistakes:
        raise D3Error(f"the sample model answered wrongly ({'; '.join(mistakes)}); run d3 doctor")
    if not json:
        count = sum(len(labels) for _, labels in cases.values())
        screen.print(f"\nAll {count} answers are right, on {model.backend}.", style="green")
        screen.print(f"\nNext, try a real model:\n{_NEXT}", soft_wrap=True)


def _watch_drawn_cameras(flags: ModelFlags, port: int, json: bool) -> None:
    from .._core.scratch import temporary_folder
    from .._service.demo import CONFIG, find_drawn
    from .site_run import run_site

    with temporary_folder() as folder:
        (path := folder / "site.toml").write_text(CONFIG.format(port=port), encoding="utf-8")
        complain(f"edit {path} to try other settings; Ctrl-C stops, and keeps nothing")
        run_site(flags, set(), path, json=json, find_source=find_drawn)


def _mistakes(answers: Mapping[str, Any], labels: Mapping[str, bool | str]) -> list[str]:
    from .bars import likeliest

    mistakes = []
    for key, label in labels.items():
        right = label if isinstance(label, str) else "yes" if label else "no"
        given = answers[key].get("error") or likeliest(answers[key])
        if given != right:
            mistakes.append(f"{key} is {right}, not {given}")
    return mistakes
