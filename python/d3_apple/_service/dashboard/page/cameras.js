// Each camera's card: its live image, its health, and a plot for each rule.

import { action, call, read, showImage } from "./calls.js";
import { across, draw } from "./chart.js";
import { $, fromTemplate, press, say } from "./dom.js";
import { askForMissed } from "./events.js";
import { counted, duration, fill, moment, percent, sum } from "./words.js";

const BUCKETS = 240;
const LATE_SECONDS = 15; // A lazy look is stored after the newer one that called for it.
const EXPLAINED = {
  connecting: "Connecting…",
  offline: "No picture",
  blind: "The model cannot answer",
  paused: "Not watching",
  finished: "The recording has ended",
};

let plotted = { seconds: +$("#ranges button").value, plots: new Map(), until: 0 };
let site;

const inView = new Set();
const viewport = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) inView[isIntersecting ? "add" : "delete"](target);
  showImages().catch(() => {}); // The next poll says what is wrong.
});

$("#ranges").onclick = action(async ({ target }) => {
  if (!target.value) return;
  press(target);
  plotted = { seconds: +target.value, plots: new Map(), until: 0 };
  await showPlots();
});

export async function showCameras(status) {
  site = status;
  for (const card of fill($("#cameras"), site.cameras, ({ name }) => name, makeCard)) showCard(card, card.item);
  if (inView.size) await Promise.all([showImages(), showPlots()]);
}

function makeCard({ name }) {
  const card = fromTemplate("camera");
  $("h3", card).textContent = name;
  $("img", card).alt = `Live image of ${name}`;
  $(".pause", card).onclick = action(() => call("pause", { camera: name, paused: card.item.health !== "paused" }, "POST"));
  viewport.observe(card);
  return card;
}

function showCard(card, { name, health, reason, looks, longest_wait: wait, rules }) {
  const isAlarmed = rules.some((rule) => rule.is_active);
  const state = health === "online" && site.load.is_overloaded ? "overloaded" : health;
  Object.assign(card.dataset, { health: state, alarmed: isAlarmed });
  $(".health", card).textContent = state === "online" ? "live" : state;
  say($(".reason", card), [EXPLAINED[health], reason].filter(Boolean).join(": "));
  $(".pause", card).textContent = health === "paused" ? "Resume" : "Pause";

  const due = sum(Object.values(looks));
  const late = state === "overloaded" && `waits up to ${wait.toFixed(1)} s`;
  const saving = late || `gate saved ${percent((looks.still ?? 0) / due)}`;
  $(".looks", card).textContent = due ? `${counted(due, "look")} · ${saving}` : "No looks yet";

  for (const row of fill($(".rules", card), rules, (rule) => rule.name, () => makeRule(name))) {
    row.dataset.active = row.item.is_active;
    $(".name", row).textContent = row.item.name;
    Object.assign($(".question", row), { textContent: row.item.question, title: row.item.question });
    showProbability(row, health);
  }
}

function makeRule(camera) {
  const row = fromTemplate("rule");
  const chart = $(".chart", row);
  const timeAt = (event) => site.now - plotted.seconds * (1 - across(chart, event));
  chart.title = "Click where an event was missed";
  chart.onclick = (event) => askForMissed(camera, row.key, timeAt(event));
  chart.onpointermove = chart.onpointerleave = (event) => {
    const isOver = event.type === "pointermove";
    row.pointed = isOver ? row.points?.findLast(([time]) => time <= timeAt(event)) : null;
    showProbability(row, row.closest(".camera").item.health);
  };
  return row;
}

function showProbability(row, health) {
  const { probability, is_in_hours: isInHours } = row.item;
  const now = health !== "online" || probability === null ? "–" : percent(probability);
  const past = row.pointed && `${percent(row.pointed[1])} at ${moment(row.pointed[0])}`;
  $(".probability", row).textContent = past || (isInHours ? now : "off hours");
}

async function showImages() {
  const show = async (card) => {
    if (card.item.health === "paused" || card.isLoading) return;
    card.isLoading = true;
    try {
      const response = await call("live", { camera: card.key, unless: card.frame ?? "" });
      if (response.status !== 200) return;
      card.frame = response.headers.get("x-frame");
      await showImage($("img", card), response);
    } finally {
      card.isLoading = false;
    }
  };
  await Promise.all([...inView].filter((card) => card.isConnected).map(show));
}

/** Only the newest buckets are asked for, and a long range is redrawn seldom. */
async function showPlots() {
  const [kept, { now }] = [plotted, site];
  const [bucket, first] = [kept.seconds / BUCKETS, now - kept.seconds];
  if (now - kept.until < Math.min(bucket, LATE_SECONDS)) return;
  const news = await read("plots", { since: Math.max(first - 60, kept.until - LATE_SECONDS), bucket });
  if (kept !== plotted) return;
  kept.until = now;
  const plotOf = (...names) => {
    const key = JSON.stringify(names);
    if (!kept.plots.has(key)) kept.plots.set(key, { points: new Map(), spans: new Map() });
    return kept.plots.get(key);
  };
  for (const { camera, rule, points, spans } of news) {
    for (const point of points) plotOf(camera, rule).points.set(...point);
    for (const span of spans) plotOf(camera, rule).spans.set(...span);
  }
  for (const row of document.querySelectorAll(".rule")) {
    const { points, spans } = plotOf(row.closest(".camera").key, row.key);
    for (const time of points.keys()) if (time < first - row.item.still_pace) points.delete(time);
    for (const [start, end] of spans) if (end && end < first) spans.delete(start);
    row.points = [...points].sort(([one], [other]) => one - other);
    draw($(".chart", row), {
      ...row.item,
      range: [first, now],
      points: row.points,
      spans: [...spans],
      pace: 1.5 * (row.item.pace + bucket),
      stillPace: row.item.still_pace + 2 * bucket,
      axis: [`${duration(kept.seconds)} ago`, "now"],
    });
  }
}
