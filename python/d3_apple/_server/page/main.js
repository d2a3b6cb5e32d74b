// Wires the page together: any change asks again, with one request in flight at a time.

import { showAnswer, showCost } from "./answers.js";
import { ask, base } from "./api.js";
import { showBoxes } from "./boxes.js";
import { cameraIsOn, cameraMedia, startCamera, stopCamera } from "./camera.js";
import { watchCode } from "./code.js";
import { $, element, press, say } from "./dom.js";
import { attach, attachedMedia, detachAll, watchFiles } from "./files.js";
import { readQuestions, showQuestions, watchQuestions } from "./questions.js";

const PAUSE_MILLISECONDS = 40; // lets a burst of keys become one request

const opening = await (await fetch(`${base}/page/opening.json`)).json();
const redrawCode = watchCode(() => requestOf(readQuestions()), opening.authentication);
let isStale = false;
let isAsking = false;
let inputProblem = null; // from a file or the camera; it stays until the next change

function requestOf(cards) {
  const questions = cards.filter(({ error }) => !error).map(({ id, question }) => [id, question]);
  const request = new Map([["state", $("#state").value], ["questions", new Map(questions)]]);
  for (const [field, kind] of [["images", "image"], ["videos", "video"]]) {
    const media = [...attachedMedia(kind), ...cameraMedia()[field]];
    if (media.length) request.set(field, media);
  }
  return request;
}

async function askOnce() {
  const cards = readQuestions();
  const key = $("#key").value.trim();
  let result = { answers: new Map(), errors: new Map() };
  let problem = null;
  try {
    if (key || !opening.authentication) result = await ask(requestOf(cards), key);
    problem = result.warnings?.join(" ");
  } catch (error) {
    problem = error.message;
  }
  const located = [];
  for (const card of cards) {
    const error = card.error ?? result.errors.get(card.id);
    const answer = error ? null : result.answers.get(card.id);
    showAnswer(card, answer, error);
    if (answer?.box || answer?.track) located.push({ ...card, answer });
  }
  showBoxes(located);
  showCost(result.cost);
  say($("#problem"), inputProblem ?? problem);
}

async function changed() {
  inputProblem = null;
  isStale = true;
  redrawCode();
  if (isAsking) return;
  $("#asking").ariaBusy = isAsking = true;
  while (isStale) {
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MILLISECONDS));
    isStale = false;
    await askOnce();
  }
  $("#asking").ariaBusy = isAsking = false;
}

function failed(message) {
  inputProblem = message;
  say($("#problem"), message);
}

function showExample({ state = "", questions, file, camera }) {
  stopCamera();
  detachAll();
  $("#state").value = state;
  showQuestions(questions);
  if (file) attach(file);
  changed();
  if (camera) startCamera({ changed, failed });
}

document.title = $("#model").textContent = opening.model;
$("#backend").textContent = `on ${opening.backend}`;
say($("#notice"), opening.notice);
$("#key-row").hidden = !opening.authentication;
for (const button of $("#add").children) button.hidden = !opening.question_types.includes(button.value);

for (const example of opening.examples) {
  const button = $("#examples").appendChild(element("button", { textContent: example.title }));
  button.addEventListener("click", () => {
    press(button);
    showExample(example);
  });
}
for (const field of ["#state", "#key", "#as-clip"]) $(field).addEventListener("input", changed);
$("#camera").addEventListener("click", () => {
  const wasOn = cameraIsOn();
  stopCamera();
  changed();
  if (!wasOn) startCamera({ changed, failed });
});
watchQuestions(changed);
watchFiles({ largest: opening.body_bytes, changed, failed });
$("#examples button").click();
