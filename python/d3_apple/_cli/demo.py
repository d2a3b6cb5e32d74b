"""`d3 demo`: the sample model's real answers about a text, an image and a clip."""

from collections.abc import Mapping
from typing import Annotated, Any

from typer import Option

from .._checkpoints.catalog import DEFAULT_MODEL, SAMPLE
from .._core.errors import D3Error
from .options import Json, ModelFlags
from .terminal import console, print_json

_NEXT = f"""\
  d3 models
  d3 ask --state "My parcel is late" --choice "Which team should handle this?" billing,shipping
  d3 ask --video clip.mp4 --noul "Is the door open?"
The first question downloads {DEFAULT_MODEL}; add --model {SAMPLE} to stay offline."""


def demo(
    backend: Annotated[str | None, Option(help="mlx or mlx-vlm. [default: mlx]")] = None,
    json: Json = False,
) -> None:
    """Try the sample model on a text, an image and a clip, offline."""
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


def _mistakes(answers: Mapping[str, Any], labels: Mapping[str, bool | str]) -> list[str]:
    from .bars import likeliest

    mistakes = []
    for key, label in labels.items():
        right = label if isinstance(label, str) else "yes" if label else "no"
        given = answers[key].get("error") or likeliest(answers[key])
        if given != right:
            mistakes.append(f"{key} is {right}, not {given}")
    return mistakes
