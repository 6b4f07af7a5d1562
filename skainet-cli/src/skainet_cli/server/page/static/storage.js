// What the browser keeps. Each conversation has its own entry, so tabs do not overwrite each other's.

import { notify } from "./dom.js";
import { deletePictures, savePictures } from "./picture-storage.js";

const PREFIX = "skainet.";
const CONVERSATION = "conversation.";

// A browser may forbid storage altogether. The page then works without it.
function attempt(action) {
  try {
    return action();
  } catch {
    return null;
  }
}

const read = (name) => attempt(() => JSON.parse(localStorage.getItem(PREFIX + name)));

function write(name, value, replacer) {
  try {
    localStorage.setItem(PREFIX + name, JSON.stringify(value, replacer));
  } catch {
    notify("This was not saved: the browser's storage is full or turned off. Deleting old chats makes room.");
  }
}

export const loadSettings = () => read("settings") ?? {};
export const saveSettings = (settings) => write("settings", settings);

export const loadKey = () => attempt(() => sessionStorage.getItem(`${PREFIX}key`));
export const saveKey = (key) => attempt(() => sessionStorage.setItem(`${PREFIX}key`, key));

export const loadConversation = (id) => read(CONVERSATION + id);

export function saveConversation(conversation) {
  savePictures(conversation);
  write(CONVERSATION + conversation.id, conversation, (key, value) => (key === "url" ? undefined : value));
}

export function deleteConversation(id) {
  deletePictures(id);
  localStorage.removeItem(PREFIX + CONVERSATION + id);
}

// All conversations, the latest first.
export function loadConversations() {
  return (attempt(() => Object.keys(localStorage)) ?? [])
    .filter((name) => name.startsWith(PREFIX + CONVERSATION))
    .map((name) => read(name.slice(PREFIX.length)))
    .filter((conversation) => conversation?.messages?.length)
    .sort((a, b) => b.updated - a.updated);
}

// Calls the listener with the id of each conversation that another tab saves or deletes.
export function onChangeElsewhere(listener) {
  addEventListener("storage", ({ key }) => {
    if (key?.startsWith(PREFIX + CONVERSATION)) listener(key.slice((PREFIX + CONVERSATION).length));
  });
}
