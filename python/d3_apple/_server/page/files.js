// Images and clips that are dropped, pasted or chosen. They are sent as they are.

import { $, element, fromTemplate } from "./dom.js";
import { Media } from "./literals.js";

const VIDEO_NAME = /\.(mp4|m4v|mov|webm|mkv|avi|mts|ts|flv|ogv|wmv|mpe?g)$/i;
const attached = new Map(); // from a thumbnail to its file

/** The media of one kind, "image" or "video". */
export const attachedMedia = (kind) =>
  [...attached.values()].filter((file) => file.kind === kind).map((file) => file.media);

/** What shows the only file of a kind. An answer does not say which of several it means. */
export function previewOf(kind) {
  const found = [...attached].filter(([, file]) => file.kind === kind);
  return found.length === 1 ? $("img, video", found[0][0]) : null;
}

export function attach({ name, type, base64 }) {
  const kind = type.startsWith("video/") || VIDEO_NAME.test(name) ? "video" : "image";
  const media = new Media(/^\w+\/[\w.+-]+$/.test(type) ? type : "application/octet-stream", base64);
  const preview =
    kind === "video"
      ? element("video", { autoplay: true, loop: true, muted: true, playsInline: true })
      : element("img", { alt: "" });
  // The server reads formats that a browser cannot show.
  Object.assign(preview, { onerror: () => preview.remove(), src: media.url });
  const thumbnail = fromTemplate("file");
  $("span", thumbnail).textContent = name;
  thumbnail.prepend(preview);
  $("#files").append(thumbnail);
  attached.set(thumbnail, { kind, media });
}

export function detachAll() {
  attached.clear();
  $("#files").replaceChildren();
}

export function watchFiles({ largest, changed, failed }) {
  async function add(files) {
    try {
      for (const file of files) {
        if ((file.size * 4) / 3 > largest) throw new Error(`${file.name} is too large for this server.`);
        attach({ name: file.name, type: file.type, base64: await base64Of(file) });
        changed();
      }
    } catch (error) {
      failed(error.message);
    }
  }

  const picker = $("#picker");
  $("#browse").addEventListener("click", () => picker.click());
  picker.addEventListener("change", () => {
    add([...picker.files]);
    picker.value = "";
  });
  document.addEventListener("paste", ({ clipboardData }) => {
    if (!clipboardData.types.includes("text/plain")) add([...clipboardData.files]);
  });
  for (const name of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(name, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dropping", name === "dragover");
      if (name === "drop") add([...event.dataTransfer.files]);
    });
  }
  $("#files").addEventListener("click", ({ target }) => {
    if (!target.matches(".remove")) return;
    attached.delete(target.parentElement);
    target.parentElement.remove();
    changed();
  });
}

const base64Of = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",").at(-1));
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });
