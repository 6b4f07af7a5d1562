// Starts the page, and connects its controls and keys to the conversation.

import { Attachments } from "./attachments.js";
import * as chat from "./chat.js";
import { connect } from "./connection.js";
import { element, focusPrompt, notify, submitOnEnter } from "./dom.js";
import * as settings from "./settings.js";
import { showConversations } from "./sidebar.js";
import * as storage from "./storage.js";

const field = element("prompt");
const attachments = new Attachments(element("composer"), window);

function openFromAddress() {
  notify("");
  chat.open(location.hash.slice(1));
  focusPrompt();
}

function startNewChat() {
  if (location.hash) history.pushState(null, "", location.pathname);
  openFromAddress();
}

submitOnEnter(field);
element("composer").addEventListener("submit", async (event) => {
  event.preventDefault();
  await attachments.ready();
  const question = { content: field.value, pictures: attachments.pictures };
  if (chat.isAnswering() || !(question.content.trim() || question.pictures.length)) return;
  field.value = "";
  attachments.pictures = [];
  if (await chat.ask(question)) return;
  field.value = [question.content, field.value].filter(Boolean).join("\n");
  attachments.pictures = [...question.pictures, ...attachments.pictures];
});

element("model").addEventListener("change", () => {
  notify("");
  if (attachments.pictures.length) settings.warnIfBlind();
});

field.addEventListener("keydown", (event) => {
  if (event.key !== "ArrowUp" || field.value) return;
  event.preventDefault();
  chat.editLastQuestion();
});

addEventListener("keydown", (event) => {
  const isCovered = document.querySelector("dialog[open], :popover-open");
  if (event.key === "Escape" && !event.isComposing && !isCovered) chat.stop();
  if (event.code === "KeyO" && event.shiftKey && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    startNewChat();
  }
});

settings.onChange(() => {
  storage.saveSettings(settings.current());
  chat.save();
});

element("sidebar").addEventListener("delete", async ({ detail: id }) => {
  if (id === chat.openId()) await chat.open(""); // first, since stopping an answer saves it
  storage.deleteConversation(id);
  showConversations(chat.openId());
});

element("stop").addEventListener("click", chat.stop);
element("new").addEventListener("click", startNewChat);
addEventListener("hashchange", openFromAddress);
storage.onChangeElsewhere(chat.refresh);
for (const leaving of ["beforeunload", "visibilitychange"]) {
  addEventListener(leaving, () => {
    if (chat.isAnswering()) chat.save();
  });
}

openFromAddress();
connect(() => chat.open(chat.openId())); // without the key, its Markdown could not be rendered
