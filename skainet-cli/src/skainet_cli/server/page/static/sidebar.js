// The list of conversations. Each is a link, so Back and opening in a new tab work.

import { element, fromTemplate } from "./dom.js";
import { loadConversations } from "./storage.js";

const TITLE_LENGTH = 80;

export function showConversations(openId) {
  const items = loadConversations().map((conversation) => item(conversation, openId));
  element("conversations").replaceChildren(...items);
}

function item({ id, messages }, openId) {
  const node = fromTemplate("conversation-item");
  const [link, deleteButton] = node.children;
  const [{ content, pictures }] = messages;
  const title = (content.trim() || pictures[0].name).slice(0, TITLE_LENGTH);
  Object.assign(link, { href: `#${id}`, textContent: title, title, ariaCurrent: String(id === openId) });
  deleteButton.ariaLabel = `Delete ${title}`;
  deleteButton.addEventListener("click", () => {
    if (!confirm(`Delete “${title}”?`)) return;
    element("sidebar").dispatchEvent(new CustomEvent("delete", { detail: id }));
  });
  return node;
}

// On a narrow screen the list covers the conversation, so a choice closes it.
element("sidebar").addEventListener("click", ({ target, currentTarget }) => {
  if (target.matches("a, #new")) currentTarget.togglePopover(false);
});
