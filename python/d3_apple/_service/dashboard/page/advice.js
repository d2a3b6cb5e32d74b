// What the marks suggest for each rule, and their export.

import { action, call, read } from "./calls.js";
import { $, element, fromTemplate, say } from "./dom.js";
import { counted, fill, title } from "./words.js";

const WHY_NOT = {
  no_mistakes: "The present setting gets every marked event right.",
  nothing_to_catch: "Mark a right event too. Without one, the best rule would be one that never starts.",
  inseparable: "No setting is sure to do better and keep every right event. Try rewording the question, or a crop.",
  unasked:
    "The kept probabilities prove no better setting. Lazy looks leave some windows unasked: " +
    "set looks = true for this camera and mark new events, or export the clips.",
  waited_for: "Another rule waits for this one, and could lose its right events. Export the clips to tune both.",
};

let asked = 0;

export async function showAdvice() {
  const mine = ++asked;
  const advice = await read("advice");
  if (mine !== asked) return;
  const keyOf = ({ camera, rule }) => JSON.stringify([camera, rule]);
  for (const row of fill($("#advice"), advice, keyOf, makeRow)) show(row, row.item);
  $("#no-advice").hidden = advice.length > 0;
}

function makeRow({ camera, rule }) {
  const row = fromTemplate("advice");
  title($(".title", row), camera, rule);
  $(".export", row).onclick = action(async () => {
    const href = URL.createObjectURL(await (await call("export", { camera })).blob());
    element("a", { href, download: `${camera} marks.zip` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });
  return row;
}

function show(row, { marks, written, suggested, spared, caught, why_not: whyNot }) {
  const verdicts = ["right", "false", "missed"].filter((verdict) => marks[verdict]);
  $(".marks", row).textContent = verdicts.map((verdict) => `${marks[verdict]} ${verdict}`).join(", ");
  $(".settings", row).replaceChildren(
    ...Object.entries(suggested ?? {}).map(([name, value]) => setting(name, written[name], value)),
  );
  const gains = [
    spared > 0 && `spared ${spared} of ${counted(marks.false, "false alarm")}`,
    caught > 0 && `caught ${caught} of ${counted(marks.missed, "missed event")}`,
    marks.right && "kept every right one",
  ];
  const sentence = `It would have ${new Intl.ListFormat("en").format(gains.filter(Boolean))}.`;
  say($(".gain", row), suggested && sentence);
  $(".caveat", row).textContent = suggested ? caveat(written, suggested) : WHY_NOT[whyNot];
}

function setting(name, before, after) {
  const [group, value] = [element("div"), element("dd", { textContent: after })];
  if (before !== after) value.prepend(element("s", { textContent: before }));
  group.append(element("dt", { textContent: name }), value);
  return group;
}

function caveat(written, suggested) {
  const isEasier = suggested.on < written.on || suggested.hold < written.hold;
  const isHarder = suggested.on > written.on || suggested.hold > written.hold;
  const risks = [isEasier && "add false alarms", isHarder && "start later, or miss an event"].filter(Boolean);
  const elsewhere = risks.length ? ` At other times it may ${risks.join(", or ")}.` : "";
  return `Tried on your marks alone.${elsewhere} To use it, edit the config file.`;
}
