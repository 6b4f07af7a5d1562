// The figures under the message box.

import { element } from "./dom.js";

function show(id, text) {
  const shown = text || "–";
  if (element(id).textContent !== shown) element(id).textContent = shown;
}

export function showStatus(status) {
  show("backend", status?.backend);
  show("memory", status && `${Math.round(status.resident_bytes / 1e6)} MB`);
}

// Counts a token for each chunk, until the last one brings the exact number.
export class Speedometer {
  #asked = performance.now();
  #first = null;
  #last = null;
  #tokens = 0;

  count(chunk) {
    this.#last = performance.now();
    this.#first ??= this.#last;
    this.#tokens = chunk.usage?.completion_tokens ?? this.#tokens + 1;
  }

  show() {
    const seconds = (this.#last - this.#first) / 1000;
    show("first-token", this.#first && `${Math.round(this.#first - this.#asked)} ms`);
    show("speed", this.#tokens > 1 && seconds > 0 && ((this.#tokens - 1) / seconds).toFixed(1));
  }
}
