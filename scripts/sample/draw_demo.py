"""Draw the image and the video that `d3 demo` asks about."""

import cv2
from PIL import Image

from d3_apple import _sample
from d3_apple._sample import scenes

SIZE = (240, 320)
FPS, SECONDS = 12, 3


def main() -> None:
    image = scenes.image(0, str(_sample.DEMO_IMAGE_LABELS["colour"]), SIZE)
    Image.fromarray(image).save(_sample.DEMO_IMAGE, optimize=True)

    # The ball comes late, so that the first frames alone give the wrong answer.
    visit = scenes.Visit(1, SECONDS, str(_sample.DEMO_VIDEO_LABELS["colour"]))
    scene = scenes.Scene(2, [visit], SIZE)
    codec = cv2.VideoWriter.fourcc(*"mp4v")
    writer = cv2.VideoWriter(str(_sample.DEMO_VIDEO), codec, FPS, SIZE[::-1])
    for index in range(FPS * SECONDS):
        writer.write(cv2.cvtColor(scene.frame(index / FPS), cv2.COLOR_RGB2BGR))
    writer.release()


if __name__ == "__main__":
    main()
