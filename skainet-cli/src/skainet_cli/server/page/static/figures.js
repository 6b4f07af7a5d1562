// The figures under the message box.

import { element } from "./dom.js";

function show(id, text) {
  element(id).textContent = text || "–";
}

export function showStatus(status) {
  show("backend", status?.backend);
  show("memory", status && `${Math.round(status.resident_bytes / 1e6)} MB`);
}

// Counts a token for each chunk, until the last one brings the exact number.
export function speedometer() {
  const asked = performance.now();
  let first = null;
  let tokens = 0;
  return (chunk) => {
    const now = performance.now();
    first ??= now;
    tokens = chunk.usage?.completion_tokens ?? tokens + 1;
    show("first-token", `${Math.round(first - asked)} ms`);
    show("speed", tokens > 1 && now > first && ((1000 * (tokens - 1)) / (now - first)).toFixed(1));
  };
}
