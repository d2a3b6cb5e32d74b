// The page's loop: ask how the site is, once a second and only while the page is in view.

import { showAdvice } from "./advice.js";
import { complain, key, read } from "./calls.js";
import { showCameras } from "./cameras.js";
import { $, element, press, say } from "./dom.js";
import { followEvents } from "./events.js";
import { counted, percent, sum } from "./words.js";

const POLL_MILLISECONDS = 1000;
const PATIENCE_MILLISECONDS = 10_000;

let advised; // the settings that the advice was for

async function refresh() {
  // A machine that sleeps or loses power refuses nothing, and the page would go on saying all is well.
  const site = await read("site", {}, AbortSignal.timeout(PATIENCE_MILLISECONDS));
  $("main").hidden = false;
  $("#sign-out").hidden = !key.get();
  showSummary(site);
  await Promise.all([showCameras(site), followEvents(site)]);
  const rules = site.cameras.flatMap((camera) => camera.rules);
  const settings = JSON.stringify(rules.map(({ question, on, off, hold }) => [question, on, off, hold]));
  if (settings !== advised) showAdvice().catch(() => (advised = null));
  advised = settings;
}

function showSummary({ model, notice, cameras, load, troubles, alarms_in_a_day: alarms }) {
  const active = cameras.flatMap(({ rules }) => rules).filter((rule) => rule.is_active).length;
  const due = sum(cameras.flatMap(({ looks }) => Object.values(looks)));
  const still = sum(cameras.map(({ looks }) => looks.still ?? 0));
  $("#model").textContent = `with ${model}`;
  say($("#notice"), notice);
  figure("#online", cameras.filter(({ health }) => health === "online").length, `of ${cameras.length}`);
  figure("#alarms", alarms.toLocaleString(), active ? `${active} active` : "");
  figure("#busy", percent(load.busy), "last minute");
  figure("#saved", due ? percent(still / due) : "–", `of ${counted(due, "look")}`);

  const failing = cameras.filter(({ reason }) => reason).length;
  if (load.is_overloaded) judge("overloaded", "Overloaded");
  else if (failing) judge("offline", `${counted(failing, "camera")} down`);
  else if (troubles.length) judge("offline", "Needs attention");
  else judge("online", "All well");
  const overload =
    `The model is overloaded: it was too late for ${percent(load.dropped)} of the last minute's looks. ` +
    "Raise step, lower max_pixels, or watch fewer cameras.";
  complain([load.is_overloaded && overload, ...troubles]);
  document.title = active ? `(${active}) Cameras` : "Cameras";
}

const figure = (id, value, unit) => $(id).replaceChildren(`${value} `, element("small", { textContent: unit }));

function judge(health, text) {
  $("#verdict").dataset.health = health;
  if ($("#verdict").textContent !== text) say($("#verdict"), text); // It is read aloud when it changes.
}

const next = (target, name) => new Promise((resolve) => target.addEventListener(name, resolve, { once: true }));

async function signIn() {
  say($("#wrong-key"), key.get() && "That key is wrong.");
  key.forget();
  for (const id of ["main", "#verdict", "#sign-out"]) $(id).hidden = true;
  $("#sign-in").hidden = false;
  $("#key").select();
  await next($("#sign-in"), "submit");
  key.set($("#key").value.trim());
  $("#sign-in").hidden = true;
}

$("#sign-in").onsubmit = (event) => event.preventDefault();
$("#sign-out").onclick = () => {
  key.forget();
  location.reload();
};
$("#views").onclick = ({ target }) => {
  if (!target.value) return;
  press(target);
  document.body.dataset.view = target.value;
  scrollTo(0, 0);
};

while (true) {
  while (document.hidden) await next(document, "visibilitychange");
  try {
    await refresh();
    $("main").classList.remove("stale");
  } catch (error) {
    if (error.status === 401) {
      await signIn();
      continue;
    }
    $("main").classList.add("stale");
    judge("offline", "Out of touch");
    complain([error.message]);
  }
  await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
}
