// Watches the server: its status, its models, and whether it wants a key.

import * as api from "./api.js";
import { element, notify } from "./dom.js";
import { showStatus } from "./figures.js";
import { showModels } from "./settings.js";

const POLL_MS = 2000;
let isConnected = false;

// Calls `onUnlocked` when a key has been accepted.
export function connect(onUnlocked) {
  element("unlock").addEventListener("submit", async (event) => {
    event.preventDefault();
    api.useKey(element("key").value);
    notify("");
    const error = await poll();
    if (error) notify(error.status === 401 ? "That is not this server's key." : error.message);
    else onUnlocked();
  });
  setInterval(() => document.hidden || poll(), POLL_MS);
  poll();
}

// Resolves to the error, if there was one.
async function poll() {
  try {
    showStatus(await api.status());
    if (!isConnected) await listModels();
    isConnected = true;
    setLocked(false);
  } catch (error) {
    isConnected = false;
    showStatus(null);
    if (error.status === 401) setLocked(true);
    return error;
  }
}

async function listModels() {
  const models = await api.models();
  showModels(models);
  if (!models.length) notify("This server has no model that can chat. Get one with “skainet pull”, and reload.");
}

function setLocked(isLocked) {
  if (element("composer").hidden === isLocked) return;
  element("composer").hidden = isLocked;
  element("unlock").hidden = !isLocked;
  element(isLocked ? "key" : "prompt").focus();
}
