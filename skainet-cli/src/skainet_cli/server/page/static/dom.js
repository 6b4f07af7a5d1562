// What all parts of the page need of the document.

export const element = (id) => document.getElementById(id);

export const fromTemplate = (id) => element(id).content.firstElementChild.cloneNode(true);

export const newId = () => Date.now().toString(36) + Math.random().toString(36).slice(2, 6);

// Shows an error above the message box. An empty text removes it.
export function notify(text) {
  element("notice").textContent = text;
}

const isTouchScreen = () => matchMedia("(pointer: coarse)").matches;

// Not on a touch screen, where the keyboard would cover the answer.
export function focusPrompt() {
  if (!isTouchScreen()) element("prompt").focus();
}

// Enter submits the field's form, except with Shift, or on a touch keyboard, which lacks Shift+Enter.
export function submitOnEnter(field) {
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || isTouchScreen()) return;
    event.preventDefault();
    field.form.requestSubmit();
  });
}
