// The question editor. The cards themselves hold the questions; there is no second copy.

import { $, fromTemplate } from "./dom.js";

const KINDS = { choice: "Choice", noul: "Yes / no", score: "Score", box: "Box", track: "Track" };
const TARGET_FIELDS = { box: "at", track: "rate" };
const BLANKS = { choice: { "": null }, noul: {}, score: ["low", "medium", "high"] };
const list = $("#questions");

export function showQuestions(questions) {
  list.replaceChildren(...Object.entries(questions).map(([id, question]) => card(id, question)));
}

/** Each card with its id, its question, the rows that have a name, and any error seen here. */
export function readQuestions() {
  const seen = new Set();
  return [...list.children].map((card) => {
    const [id, type] = [$(".id", card).value.trim(), card.dataset.type];
    const name = (row) => $(".name", row).value.trim();
    const rows = [...$(".options", card).children].filter(name);
    const names = type === "noul" ? ["true", "false"] : rows.map(name);
    const meanings = names.map((key, index) => [key, $(".meaning", rows[index]).value || null]);
    const criteria = {
      choice: new Map(meanings),
      noul: new Map(meanings.filter(([, meaning]) => meaning)),
      score: names,
    }[type];
    const question = new Map([["type", type], ["instructions", $(".instructions", card).value]]);
    const field = TARGET_FIELDS[type];
    const number = field && $(`.${field} input`, card).value;
    if (number) question.set(field, Number(number));
    if (criteria && (type !== "noul" || criteria.size)) question.set("criteria", criteria);

    let error = null;
    if (!id || seen.has(id)) error = "Give this question an id of its own.";
    else if (field && !question.get("instructions").trim()) error = "Say what to find.";
    else if (!field && !names.length) error = "Name at least one option.";
    else if (new Set(names).size < names.length) error = "Two options have the same name.";
    seen.add(id);
    return { card, id, question, rows, names, error };
  });
}

export function watchQuestions(changed) {
  list.addEventListener("input", changed);
  list.addEventListener("click", ({ target }) => {
    if (target.matches(".more")) addOption(target.closest(".question"));
    if (target.matches(".remove")) {
      target.closest("li").remove();
      changed();
    }
  });
  list.addEventListener("keydown", ({ key, target, isComposing }) => {
    const inOption = target.matches(".name:not([readonly])");
    if (key === "Enter" && inOption && !isComposing) addOption(target.closest(".question"));
  });
  $("#add").addEventListener("click", ({ target: { value: type } }) => {
    if (!type) return;
    const added = card(freeId(), { type, instructions: "", criteria: BLANKS[type] });
    list.append(added);
    $(".instructions", added).focus();
    changed();
  });
}

function card(id, { type, instructions, criteria }) {
  const card = fromTemplate("question");
  card.dataset.type = type;
  $(".kind", card).textContent = KINDS[type];
  $(".id", card).value = id;
  $(".instructions", card).value = instructions;
  if (type in TARGET_FIELDS) $(".instructions", card).placeholder = "What to find";
  if (type === "score") $(".more", card).textContent = "+ Level";
  $(".options", card).append(...pairsOf(type, criteria).map((pair) => option(type, ...pair)));
  return card;
}

function pairsOf(type, criteria) {
  if (type in TARGET_FIELDS) return [];
  if (type === "noul") return [["yes", criteria?.true], ["no", criteria?.false]];
  return type === "score" ? criteria.map((level) => [level]) : Object.entries(criteria);
}

function option(type, name, meaning) {
  const row = fromTemplate("option");
  Object.assign($(".name", row), { value: name, readOnly: type === "noul" });
  $(".meaning", row).value = meaning ?? "";
  return row;
}

function addOption(card) {
  const row = option(card.dataset.type, "");
  $(".options", card).append(row);
  $(".name", row).focus();
}

function freeId() {
  const taken = new Set(readQuestions().map(({ id }) => id));
  let number = taken.size + 1;
  while (taken.has(`question${number}`)) number += 1;
  return `question${number}`;
}
