// The model picker, the system prompt and the sampling settings. A field's name is the request's.

import { element, notify } from "./dom.js";
import { contentOf } from "./pictures.js";

const form = element("settings");
const picker = element("model");
const fields = [...form.elements].filter((field) => field.name);
let cards = [];
let wantedModel = ""; // which may be known before the list of models is

// The fields that are filled in, as text.
export function current() {
  return Object.fromEntries(fields.filter(({ value }) => value.trim()).map(({ name, value }) => [name, value]));
}

export function show(settings) {
  for (const field of fields) field.value = settings[field.name] ?? "";
  pick(settings.model);
}

export function showModels(models) {
  cards = models;
  picker.replaceChildren(...cards.map(({ id }) => new Option(label(id), id)));
  pick(wantedModel);
}

// Says so if the chosen model cannot see pictures.
export function warnIfBlind() {
  const card = cards[picker.selectedIndex];
  if (!card || card.has_vision) return;
  const other = cards.find((each) => each.has_vision);
  notify(`${card.id} cannot see pictures${other ? `; choose a model that can, such as ${other.id}` : ""}.`);
}

// The owner comes last, since a narrow screen cuts off the end.
const label = (name) => name.replace(/^([^/]+)\/(.+)/, "$2 ($1)");

function pick(model) {
  wantedModel = model;
  picker.value = model;
  if (picker.selectedIndex < 0) picker.selectedIndex = 0;
}

export function onChange(listener) {
  for (const field of fields) field.addEventListener("change", listener);
  element("reset-settings").addEventListener("click", listener);
}

// The request for an answer to these messages.
export function request(messages) {
  const { model, system, reasoning, ...numbers } = current();
  const turns = messages.map((message) => ({ role: message.role, content: contentOf(message) }));
  return {
    model,
    messages: system ? [{ role: "system", content: system }, ...turns] : turns,
    reasoning: reasoning && reasoning === "true",
    ...Object.fromEntries(Object.entries(numbers).map(([name, value]) => [name, Number(value)])),
  };
}

picker.addEventListener("change", () => (wantedModel = picker.value));
element("reset-settings").addEventListener("click", () => show({ model: picker.value }));
element("open-settings").addEventListener("click", () => element("settings-dialog").showModal());
