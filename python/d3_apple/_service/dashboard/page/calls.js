// Asking the service. Images are fetched too, so that the key travels only in a header.

import { $, say } from "./dom.js";

export const key = {
  get: () => localStorage.getItem("d3-dashboard-key"),
  set: (text) => localStorage.setItem("d3-dashboard-key", text),
  forget: () => localStorage.removeItem("d3-dashboard-key"),
};

/** Resolves to the response. An error has the service's message, and its `status`. */
export async function call(path, query = {}, method = "GET", signal) {
  const headers = key.get() ? { Authorization: `Bearer ${key.get()}` } : {};
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, { method, headers, signal }).catch(() => {
    throw new Error("The service does not answer. What is shown here is out of date.");
  });
  if (response.ok) return response;
  const { error = response.statusText } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(error), { status: response.status });
}

export const read = async (path, query, signal) => (await call(path, query, "GET", signal)).json();

export async function showImage(image, response) {
  const url = URL.createObjectURL(await response.blob());
  image.src = url;
  await image.decode().catch(() => {}); // A newer one may have taken its place.
  URL.revokeObjectURL(url);
}

let failure = null;
let standing = [];

/** Show what is wrong with the site, and with the last thing that the user tried. */
export function complain(problems = standing) {
  standing = problems;
  say($("#problem"), [...new Set([failure, ...standing])].filter(Boolean).join("\n"));
}

/** A listener whose failure is shown, until the next thing that the user does. */
export const action = (listener) => async (event) => {
  try {
    failure = null;
    await listener(event);
  } catch (error) {
    failure = error.message;
  }
  complain();
};
