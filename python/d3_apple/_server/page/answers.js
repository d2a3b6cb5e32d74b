// Showing a response: a bar for each option, and where the time went.

import { $, element, say } from "./dom.js";

const STAGES = ["transfer", "queue", "decode", "vision", "text"];

/** Draw an answer on the rows that its question was read from, or clear them if there is none. */
export function showAnswer({ card, rows, names }, answer, error) {
  const probabilities = answer ? probabilitiesOf(answer, names) : [];
  const best = probabilities.indexOf(Math.max(...probabilities));
  for (const row of $(".options", card).children) {
    const index = rows.indexOf(row);
    const probability = probabilities[index];
    row.style.setProperty("--probability", probability ?? 0);
    row.classList.toggle("winner", probability !== undefined && index === best);
    const figure = probability === undefined ? "" : `${(100 * probability).toFixed(1)}%`;
    $(".probability", row).textContent = figure;
  }
  $(".verdict", card).textContent = answer ? verdictOf(answer, names, best) : "";
  $(".found", card).textContent = answer?.box ? edgesOf(answer) : "";
  say($(".error", card), error);
}

export function showCost(cost) {
  $("#latency").textContent = cost ? milliseconds(cost.milliseconds) : "–";
  $("#tokens").textContent = cost ? `${cost.tokens.toLocaleString("en")} tokens` : "";
  const { prepare = 0, decode = 0, total, ...others } = cost?.stages ?? {};
  const spent = { ...others, decode: prepare + decode, transfer: cost?.milliseconds - total };
  const stages = STAGES.filter((stage) => spent[stage] >= 0.05);
  const mark = (tag, stage, properties) => {
    const made = element(tag, properties);
    made.dataset.stage = stage;
    made.style.flexGrow = tag === "span" ? 1000 * spent[stage] : 0;
    return made;
  };
  $("#stages").replaceChildren(...stages.map((stage) => mark("span", stage)));
  $("#legend").replaceChildren(
    ...stages.map((stage) => mark("li", stage, { textContent: `${stage} ${milliseconds(spent[stage])}` })),
  );
}

const milliseconds = (value) => value.toFixed(value < 10 ? 1 : 0);

const percent = (share) => `${Math.round(100 * share)}%`;

function edgesOf({ box: { top, bottom, left, right }, time }) {
  const when = time === undefined ? "" : ` at ${time.toFixed(2)} s`;
  return `${percent(left)}–${percent(right)} across, ${percent(top)}–${percent(bottom)} down${when}`;
}

function probabilitiesOf(answer, names) {
  if (answer.type === "noul") return [answer.noul, 1 - answer.noul];
  return names.map((name, level) => answer.probabilities[answer.type === "score" ? level : name]);
}

function verdictOf(answer, names, best) {
  if (answer.type === "noul") return ["yes", "no"][best];
  if (answer.box) return `${percent(answer.confidence)} confident`;
  if (answer.track) {
    return `in view ${answer.track.filter(({ visible }) => visible >= 0.5).length} of ${answer.track.length} times`;
  }
  if (answer.type === "choice") return answer.choice;
  return `${answer.score.toFixed(2)} of ${names.length - 1}`;
}
