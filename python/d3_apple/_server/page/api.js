// Asking the server.

import { literal } from "./literals.js";

export const base = new URL(".", location.href).href.replace(/\/$/, "");

/** Resolves to the answers, the errors by question, and what the answers cost. */
export async function ask(request, key) {
  const errors = new Map();
  const questions = new Map(request.get("questions"));
  // One bad question refuses a request, so the others are asked again without it.
  while (questions.size) {
    const start = performance.now();
    const response = await post(new Map([...request, ["questions", questions]]), key);
    const body = await response.json();
    if (response.ok) {
      const cost = {
        milliseconds: performance.now() - start,
        stages: stagesOf(response.headers.get("server-timing") ?? ""),
        tokens: body.usage.input_tokens,
      };
      return { answers: new Map(Object.entries(body.answers)), errors, cost, warnings: body.x_warnings };
    }
    const blamed = [body.detail].flat().filter((error) => questions.has(error?.loc?.[2]));
    if (!blamed.length) throw new Error(body.error);
    for (const { loc, msg } of blamed) {
      errors.set(loc[2], msg);
      questions.delete(loc[2]);
    }
  }
  return { answers: new Map(), errors };
}

async function post(request, key) {
  if (!/^[!-~]*$/.test(key)) throw new Error("A key has only printable ASCII, and no spaces.");
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  try {
    return await fetch(`${base}/v1/systemone`, { method: "POST", headers, body: literal(request) });
  } catch {
    throw new Error("The server does not answer. Is it still running?");
  }
}

const stagesOf = (header) =>
  Object.fromEntries([...header.matchAll(/(\w+);dur=([\d.]+)/g)].map(([, name, ms]) => [name, +ms]));
