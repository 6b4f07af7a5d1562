// The conversation. Text from the user or the model only ever becomes a text node.

import * as api from "./api.js";

const STATUS_EVERY_MS = 2000;
const element = (id) => document.getElementById(id);
const conversation = element("conversation");
const field = element("prompt");

let history = [];
let answering = null; // the AbortController of the answer that is being written

function show(id, text) {
  element(id).textContent = text;
}

function add(parent, className, text = "") {
  const child = parent.appendChild(document.createElement("div"));
  Object.assign(child, { className, dir: "auto", textContent: text });
  return child;
}

// Follows the end of the conversation, unless the reader has scrolled away from it.
function keepingTheEndInView(change) {
  const { scrollHeight, scrollTop, clientHeight } = conversation;
  change();
  if (scrollHeight - scrollTop - clientHeight < 48) conversation.scrollTop = conversation.scrollHeight;
}

function setAnswering(controller) {
  answering = controller;
  element("send").hidden = Boolean(controller);
  element("stop").hidden = !controller;
  conversation.ariaBusy = String(Boolean(controller));
}

// Counts a token for each chunk, until the last one brings the exact number.
function speedometer() {
  const asked = performance.now();
  let first = null;
  let tokens = 0;
  return (chunk) => {
    const now = performance.now();
    first ??= now;
    tokens = chunk.usage?.completion_tokens ?? tokens + 1;
    show("first-token", `${Math.round(first - asked)} ms`);
    show("speed", tokens > 1 && now > first ? ((1000 * (tokens - 1)) / (now - first)).toFixed(1) : "–");
  };
}

async function writeAnswer(messages, reasoning, content) {
  const measure = speedometer();
  for await (const chunk of api.chat(messages, answering.signal)) {
    measure(chunk);
    const { delta = {}, finish_reason: reason } = chunk.choices[0] ?? {};
    keepingTheEndInView(() => {
      if (delta.reasoning_content) reasoning.append(delta.reasoning_content);
      if (delta.content) content.append(delta.content);
    });
    if (reason === "length") show("notice", "The answer reached its limit of tokens.");
  }
}

async function ask(text) {
  const turns = history; // "New chat" may replace it meanwhile
  const question = { role: "user", content: text };
  const asked = add(conversation, "message user", text);
  const answer = add(conversation, "message assistant");
  const [reasoning, content] = [add(answer, "reasoning"), add(answer, "content")];
  conversation.scrollTop = conversation.scrollHeight;
  show("notice", "");
  setAnswering(new AbortController());
  try {
    await writeAnswer([...turns, question], reasoning, content);
  } catch (error) {
    if (error instanceof api.Refusal) show("notice", error.message);
    else if (error.name !== "AbortError") show("notice", "The server cannot be reached.");
  }
  setAnswering(null);
  if (answer.textContent) {
    turns.push(question, { role: "assistant", content: content.textContent });
  } else if (turns === history) {
    asked.remove(); // nothing came of it, so it goes back to where it can be edited
    answer.remove();
    field.value ||= text;
  }
}

async function refreshStatus() {
  try {
    const status = await api.status();
    show("model", status.model);
    show("backend", status.backend);
    show("memory", `${Math.round(status.resident_bytes / 1e6)} MB`);
    setLocked(false);
  } catch (error) {
    if (error.status === 401) setLocked(true);
    else show("memory", "–");
  }
}

function setLocked(isLocked) {
  element("unlock").hidden = !isLocked;
  element("composer").hidden = isLocked;
}

element("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  const text = field.value;
  if (answering || !text.trim()) return;
  field.value = "";
  ask(text);
});

field.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  element("composer").requestSubmit();
});

element("stop").addEventListener("click", () => answering?.abort());

element("clear").addEventListener("click", () => {
  answering?.abort();
  history = [];
  conversation.replaceChildren();
  show("notice", "");
  field.focus();
});

element("unlock").addEventListener("submit", async (event) => {
  event.preventDefault();
  api.rememberKey(element("key").value);
  await refreshStatus();
  show("notice", element("unlock").hidden ? "" : "That is not this server's key.");
});

refreshStatus();
setInterval(() => document.hidden || refreshStatus(), STATUS_EVERY_MS);
