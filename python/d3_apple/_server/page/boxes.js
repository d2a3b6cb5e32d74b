// Boxes over the picture, or over the clip as it plays.

import { cameraIsOn } from "./camera.js";
import { $, element } from "./dom.js";
import { attachedMedia, previewOf } from "./files.js";

const COLOURS = ["#e11d48", "#0284c7", "#15803d", "#c2410c", "#9333ea"];
const NEAR_SECONDS = 0.5; // how long before and after its moment a box stays in view

let outlines = [];
let nextFrame = 0;

/** Replace the boxes with those of these answers, each given with its question's id and card. */
export function showBoxes(answered) {
  cancelAnimationFrame(nextFrame);
  for (const { outline } of outlines) outline.remove();
  outlines = answered.flatMap(({ id, card, answer }, number) => {
    const colour = COLOURS[number % COLOURS.length];
    card.style.setProperty("--outline", colour);
    const kind = answer.track || "time" in answer ? "video" : "image";
    const media = attachedMedia(kind).length ? previewOf(kind) : cameraIsOn() && $("#preview");
    if (!media) return [];
    const outline = element("div", { className: "outline", hidden: true });
    outline.append(element("b", { textContent: id }));
    outline.style.setProperty("--outline", colour);
    media.after(outline);
    return { outline, media, answer };
  });
  holdStill(answered.map(({ answer }) => answer));
  draw();
}

/** With no track to follow, the clip waits at the moment that was asked about. */
function holdStill(answers) {
  const clip = previewOf("video");
  if (!clip) return;
  const times = new Set(answers.map(({ time }) => time).filter((time) => time !== undefined));
  if (times.size === 1 && !answers.some(({ track }) => track)) {
    clip.pause();
    [clip.currentTime] = times;
  } else if (clip.paused) {
    clip.play().catch(() => {}); // It may be removed before it starts.
  }
}

function draw() {
  for (const { outline, media, answer } of outlines) {
    const box = boxAt(answer, media.srcObject ? null : media.currentTime);
    const [wide, high] = [media.naturalWidth ?? media.videoWidth, media.naturalHeight ?? media.videoHeight];
    outline.hidden = !(box && wide);
    if (outline.hidden) continue;
    // The picture is centred in its element, with bands on two sides.
    const scale = Math.min(media.clientWidth / wide, media.clientHeight / high);
    const [width, height] = [wide * scale, high * scale];
    const top = (media.clientHeight - height) / 2 + box.top * height;
    // The label stands above the box, where it hides none of a small one, if there is room.
    outline.classList.toggle("at-top", top < outline.firstChild.offsetHeight);
    Object.assign(outline.style, {
      left: `${(media.clientWidth - width) / 2 + box.left * width}px`,
      top: `${top}px`,
      width: `${(box.right - box.left) * width}px`,
      height: `${(box.bottom - box.top) * height}px`,
    });
  }
  if (outlines.length) nextFrame = requestAnimationFrame(draw);
}

/** A track glides between its moments. `now` is null for the camera, which gets the newest box. */
function boxAt({ box, time, track }, now) {
  if (!track) return time === undefined || now === null || Math.abs(now - time) <= NEAR_SECONDS ? box : null;
  const before = track.findLast((point) => point.time <= (now ?? Infinity)) ?? track[0];
  const after = track.find((point) => point.time > (now ?? Infinity)) ?? before;
  const share = after === before ? 0 : (now - before.time) / (after.time - before.time);
  const nearest = share < 0.5 ? before : after;
  if (nearest.visible < 0.5) return null;
  if (Math.min(before.visible, after.visible) < 0.5) return nearest.box;
  const between = (edge) => [edge, before.box[edge] + share * (after.box[edge] - before.box[edge])];
  return Object.fromEntries(Object.keys(before.box).map(between));
}
