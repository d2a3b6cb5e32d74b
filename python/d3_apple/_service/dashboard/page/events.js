// The list of events, one event's clip and plot, and the user's marks.

import { showAdvice } from "./advice.js";
import { action, call, read, showImage } from "./calls.js";
import { draw } from "./chart.js";
import { $, fromTemplate, say } from "./dom.js";
import { duration, fill, moment, offer, percent, title } from "./words.js";

const filters = $("#filters");
const detail = $("#detail");
const missed = $("#missed form");

let site;
let pages = []; // for each page after the first, the event that it follows
let shown = [];
let asked = 0;

const rulesOf = (name) => site.cameras.filter((one) => !name || one.name === name).flatMap((one) => one.rules);

/** Keep the choices up to date, and read the list again if there is a new event. */
export async function followEvents(status) {
  const isNew = status.newest !== site?.newest;
  site = status;
  offer(filters.camera, site.cameras.map(({ name }) => name), "Any camera");
  offer(filters.rule, rulesOf(null).map(({ name }) => name), "Any rule");
  if (isNew) await showEvents();
}

async function showEvents() {
  const query = Object.fromEntries([...new FormData(filters)].filter(([, value]) => value));
  const [last, mine] = [pages.at(-1), ++asked];
  const page = await read("events", { ...query, ...(last && { before: last.at, before_id: last.id }) });
  if (mine !== asked) return;
  shown = page.events;
  for (const row of fill($("#events"), shown, ({ id }) => id, makeRow)) describe(row, row.item, $(".title", row));
  $("#no-events").hidden = shown.length > 0;
  $("#newer").disabled = !pages.length;
  $("#older").disabled = !page.has_more;
}

function makeRow(event) {
  const row = fromTemplate("event");
  $(".open", row).disabled = !event.rule;
  $(".open", row).onclick = action(() => open(event.id));
  if (event.kind === "start") showMedia(row, event.id, ["snapshot"]);
  return row;
}

function describe(view, event, heading) {
  const { at, until, kind, verdict, probability, reason } = event;
  const length = event.rule && (until === null ? "active" : duration(until - at));
  const facts = [moment(at), length, probability && percent(probability), reason];
  title(heading, event.camera, event.rule ?? kind);
  $(".when", view).textContent = facts.filter(Boolean).join(" · ");
  Object.assign(view.dataset, { kind, verdict: verdict ?? "", active: kind === "start" && until === null });

  const marking = $(".marking", view);
  if (!marking.firstChild) marking.append(...fromTemplate("marking").children);
  for (const button of marking.children) {
    button.hidden = kind !== (button.value === "missed" ? "missed" : "start");
    if (kind === "start") button.setAttribute("aria-pressed", button.value === verdict);
    button.onclick = action(async () => {
      const given = button.value === verdict ? null : button.value;
      await call(`events/${event.id}/mark`, given ? { verdict: given } : {}, given ? "PUT" : "DELETE");
      if (kind === "missed") detail.close();
      else describe(view, { ...event, verdict: given }, heading);
      await Promise.all([showEvents(), showAdvice()]);
    });
  }
}

/** Show the first of these that the store has kept, and say which that is. */
async function showMedia(view, id, kinds) {
  for (const kind of kinds) {
    const response = await call(`events/${id}/${kind}`).catch(() => null);
    if (response && view.key === id) return showImage($("img", view), response).then(() => kind);
  }
  return null;
}

async function open(id) {
  const event = await read(`events/${id}`);
  const rule = rulesOf(event.camera).find(({ name }) => name === event.rule);
  const [since, until] = event.plot.range;
  detail.key = id;
  describe(detail, event, $("h3", detail));
  draw($(".chart", detail), {
    ...rule,
    ...event.plot,
    spans: [[event.at, event.until ?? site.now]],
    pace: 1.5 * (rule?.pace ?? 2),
    stillPace: rule?.still_pace ?? 0,
    axis: [moment(since), moment(until)],
    hasDots: true,
  });
  $("img", detail).removeAttribute("src");
  say($(".no-clip", detail), null);
  detail.showModal();
  const kind = await showMedia(detail, id, ["clip", "snapshot"]);
  const isRecent = event.kind === "start" && site.now - event.at < 40;
  if (kind !== "clip") say($(".no-clip", detail), isRecent ? "Its clip is not ready yet." : "No clip was kept.");
}

export function askForMissed(camera, rule, time) {
  const date = new Date(1000 * time);
  offer(missed.camera, site.cameras.map(({ name }) => name));
  if (camera) missed.camera.value = camera;
  missed.camera.onchange();
  if (rule) missed.rule.value = rule;
  missed.at.value = new Date(date - 60_000 * date.getTimezoneOffset()).toISOString().slice(0, 19);
  say($(".problem", missed), null);
  $("#missed").showModal();
}

missed.camera.onchange = () => offer(missed.rule, rulesOf(missed.camera.value).map(({ name }) => name));
missed.onsubmit = action(async (event) => {
  event.preventDefault();
  const fields = { ...Object.fromEntries(new FormData(missed)), at: new Date(missed.at.value) / 1000 };
  try {
    await call("missed", fields, "POST");
  } catch (error) {
    return say($(".problem", missed), error.message);
  }
  $("#missed").close();
  await Promise.all([showEvents(), showAdvice()]);
});

const turnTo = (pagesThen) =>
  action(() => {
    pages = pagesThen();
    return showEvents();
  });
filters.onchange = turnTo(() => []);
$("#newer").onclick = turnTo(() => pages.slice(0, -1));
$("#older").onclick = turnTo(() => [...pages, shown.at(-1)]);
$("#add-missed").onclick = () => askForMissed(filters.camera.value, null, site.now - 15);
for (const dialog of document.querySelectorAll("dialog")) $(".remove", dialog).onclick = () => dialog.close();
