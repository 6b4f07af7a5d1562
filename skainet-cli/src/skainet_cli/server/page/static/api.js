// The page's calls to the server. Each error has a message that can be shown as it is.

import { loadKey, saveKey } from "./storage.js";

let key = loadKey();

export function useKey(newKey) {
  key = newKey;
  saveKey(key);
}

async function call(path, body, signal) {
  const headers = { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${key}`;
  const request = { method: body ? "POST" : "GET", body: JSON.stringify(body), headers, signal };
  const response = await fetch(path, request).catch(() => null);
  if (!response) throw new Error("The server cannot be reached.");
  if (response.ok) return response;
  const { status } = response;
  const refusal = await response.json().catch(() => null);
  throw Object.assign(new Error(refusal?.error?.message ?? `The server answered ${status}.`), { status });
}

export async function status() {
  return (await call("status")).json();
}

// The cards of the models that can chat.
export async function models() {
  const { data } = await (await call("v1/models")).json();
  return data.filter((model) => model.task === "generate");
}

export async function markdown(text) {
  return (await call("markdown", { text })).json();
}

// Yields the chunks of an answer as they arrive.
export async function* chat(request, signal) {
  const body = { ...request, stream: true, stream_options: { include_usage: true } };
  const response = await call("v1/chat/completions", body, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { done, value } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error("The answer broke off.");
    const events = (unfinished + value).split("\n\n");
    unfinished = events.pop();
    for (const event of events) {
      if (event.startsWith(":")) continue; // a keep-alive
      const data = event.slice("data: ".length);
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}
