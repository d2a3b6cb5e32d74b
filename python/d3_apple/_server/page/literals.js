// Writing a request as JSON or Python. Objects are Maps here, because a plain object would move
// keys such as "2" and "1" into numerical order, and the order of options is part of the prompt.

/** An image or clip. */
export class Media {
  constructor(type, base64) {
    Object.assign(this, { type, base64 });
  }

  get url() {
    return `data:${this.type};base64,${this.base64}`;
  }
}

/** A string literal of both languages, with nothing in it that a terminal would act on. */
export const quote = (text) =>
  JSON.stringify(text).replace(
    /[\u007f-\u009f\u2028\u2029]/g,
    (letter) => `\\u${letter.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );

const JSON_STYLE = { none: "null", step: "  ", media: (media) => `"${media.url}"` };
const WIDEST_LINE = 44;

export function literal(value, style = {}, indent = "") {
  const { none, step, media } = { ...JSON_STYLE, ...style };
  if (value === null) return none;
  if (typeof value === "string") return quote(value);
  if (typeof value === "number") return String(value);
  if (value instanceof Media) return media(value);
  const inner = (item) => literal(item, style, indent + step);
  const [open, items, close] = Array.isArray(value)
    ? ["[", value.map(inner), "]"]
    : ["{", [...value].map(([key, item]) => `${quote(key)}: ${inner(item)}`), "}"];
  const line = items.join(", ");
  if (line.length <= WIDEST_LINE && !line.includes("\n")) return open + line + close;
  return `${open}\n${items.map((item) => indent + step + item).join(",\n")}\n${indent}${close}`;
}
