// The open conversation: asking, editing, regenerating and stopping.

import { emptyAnswer, hasText, streamAnswer } from "./answer.js";
import { element, focusPrompt, newId, notify } from "./dom.js";
import { AnswerView, QuestionView } from "./messages.js";
import { loadPictures } from "./picture-storage.js";
import { followEnd } from "./scroll.js";
import * as settings from "./settings.js";
import { showConversations } from "./sidebar.js";
import * as storage from "./storage.js";

const transcript = element("transcript");
let id = "";
let messages = [];
const views = [];
let latestWantedId = "";
let running = null; // while an answer is written: its `controller`, its `messages`, and when it is `done`

export const openId = () => id;
export const isAnswering = () => Boolean(running);

// Shows a stored conversation, or an empty one if there is none with this id.
export async function open(wantedId) {
  latestWantedId = wantedId;
  await stop();
  const stored = storage.loadConversation(wantedId);
  if (stored) await loadPictures(stored);
  if (wantedId !== latestWantedId) return;
  id = stored?.id ?? newId();
  messages = stored?.messages ?? [];
  history.replaceState(null, "", stored ? `#${id}` : location.pathname);
  settings.show(stored?.settings ?? storage.loadSettings());
  showFrom(0, messages);
  showConversations(id);
  followEnd();
}

// Takes over what another tab has changed.
export function refresh(changedId) {
  if (changedId === id && !running) open(id);
  else showConversations(id);
}

// Stores the conversation, with as much of a running answer as there is.
export function save() {
  const kept = running && hasText(running.messages.at(-1)) ? running.messages : messages;
  if (!kept.length) return;
  storage.saveConversation({ id, updated: Date.now(), settings: settings.current(), messages: kept });
  showConversations(id);
}

export function stop() {
  running?.controller.abort();
  return running?.done;
}

// Sends a `content` and its `pictures`, and resolves to whether an answer came. If none did, the
// conversation is as it was.
export function ask(question, index = messages.length) {
  const controller = new AbortController();
  const asked = [...messages.slice(0, index), { role: "user", ...question }, emptyAnswer()];
  setRunning({ controller, messages: asked, done: exchange(asked, controller.signal) });
  return running.done;
}

async function exchange(asked, signal) {
  const index = asked.length - 2;
  const answer = asked.at(-1);
  notify("");
  history.replaceState(null, "", `#${id}`);
  showFrom(index, asked);
  followEnd();
  const isComplete = await streamAnswer(settings.request(asked.slice(0, -1)), answer, views.at(-1), signal);
  setRunning(null);
  if (!isComplete && !hasText(answer)) {
    showFrom(index, messages);
    return false;
  }
  views.at(-1).finish();
  messages = asked;
  save();
  return true;
}

async function askAgain(index, question = messages[index]) {
  if (running) return;
  focusPrompt();
  if (!(await ask(question, index)) && question !== messages[index]) views[index].edit(question);
}

export function editLastQuestion() {
  if (!running) views.at(-2)?.edit(messages.at(-2));
}

// Replaces the views from this index on with those of these messages.
function showFrom(start, shown) {
  for (const view of views.splice(start)) view.node.remove();
  for (let index = start; index < shown.length; index++) {
    const message = shown[index];
    const view =
      message.role === "user"
        ? new QuestionView(message, (question) => askAgain(index, question))
        : new AnswerView(message, () => askAgain(index - 1));
    views.push(view);
    transcript.append(view.node);
    if (shown === messages) view.finish?.();
  }
}

function setRunning(state) {
  const hadFocus = document.activeElement === element(state ? "send" : "stop");
  running = state;
  transcript.ariaBusy = String(Boolean(state));
  element("send").hidden = Boolean(state);
  element("stop").hidden = !state;
  if (hadFocus) focusPrompt();
}
