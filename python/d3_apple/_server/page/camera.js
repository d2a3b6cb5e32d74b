// The webcam, as its newest frame or as a clip of its last two seconds.

import { $, element } from "./dom.js";
import { Media } from "./literals.js";

const LONGEST_SIDE = 512;
const TICK_MILLISECONDS = 125;
const TICKS_A_FRAME = 4; // the model reads video at two frames a second
const CLIP_FRAMES = 4;

const preview = $("#preview");
const canvas = element("canvas");
let session = null;

export const cameraIsOn = () => session !== null;

/** What the camera adds to a request. */
export function cameraMedia() {
  if (!session?.newest) return { images: [], videos: [] };
  if ($("#as-clip").checked) return { images: [], videos: [[...session.frames]] };
  return { images: [session.newest], videos: [] };
}

export async function startCamera({ changed, failed }) {
  const mine = (session = { frames: [], ticks: 0 });
  show(true);
  try {
    if (!navigator.mediaDevices) throw new Error("a browser allows it only on localhost or HTTPS");
    mine.stream = await navigator.mediaDevices.getUserMedia({ video: true });
  } catch (error) {
    if (session === mine) stopCamera();
    return failed(`The camera is not available: ${error.message}.`);
  }
  if (session !== mine) return release(mine); // switched off while the browser was asking
  preview.srcObject = mine.stream;
  mine.timer = setInterval(() => capture(mine) && changed(), TICK_MILLISECONDS);
  mine.stream.getTracks()[0].onended = () => {
    stopCamera();
    failed("The camera has stopped.");
  };
}

export function stopCamera() {
  if (session) release(session);
  session = preview.srcObject = null;
  show(false);
}

/** Take a frame, and say whether the request is now different. */
function capture(session) {
  const { videoWidth: width, videoHeight: height } = preview;
  if (document.hidden || !width) return false;
  const scale = Math.min(1, LONGEST_SIDE / Math.max(width, height));
  const size = { width: Math.round(width * scale), height: Math.round(height * scale) };
  if (size.width !== canvas.width || size.height !== canvas.height) {
    // A phone has been turned, and a clip's frames must have one size.
    Object.assign(canvas, size);
    Object.assign(session, { frames: [], ticks: 0 });
  }
  const isFrame = session.ticks++ % TICKS_A_FRAME === 0;
  if (!isFrame && $("#as-clip").checked) return false;
  canvas.getContext("2d").drawImage(preview, 0, 0, size.width, size.height);
  session.newest = new Media("image/jpeg", canvas.toDataURL("image/jpeg", 0.9).split(",")[1]);
  if (isFrame) session.frames = [...session.frames, session.newest].slice(-CLIP_FRAMES);
  return true;
}

function release({ stream, timer }) {
  clearInterval(timer);
  for (const track of stream?.getTracks() ?? []) track.stop();
}

function show(isOn) {
  $("#viewfinder").hidden = !isOn;
  $("#camera").setAttribute("aria-pressed", isOn);
}
