// The element of one message, with its buttons.

import { Attachments } from "./attachments.js";
import { copyOnClick } from "./copy.js";
import { fromTemplate, submitOnEnter } from "./dom.js";
import { MarkdownView } from "./markdown.js";
import { thumbnail } from "./pictures.js";

export class QuestionView {
  node = fromTemplate("user-message");
  #editor = this.node.querySelector(".editor");
  #field = this.node.querySelector("textarea");
  #attachments = new Attachments(this.#editor);

  constructor({ content, pictures = [] }, onEdited) {
    const editButton = this.node.querySelector(".edit");
    this.node.querySelector(".content").textContent = content;
    this.node.querySelector(".pictures").append(...pictures.map((picture) => thumbnail(picture)));
    copyOnClick(this.node.querySelector(".copy"), () => content);
    editButton.addEventListener("click", () => this.edit({ content, pictures }));
    submitOnEnter(this.#field);
    this.#editor.addEventListener("submit", async (event) => {
      event.preventDefault();
      await this.#attachments.ready();
      const edited = { content: this.#field.value, pictures: this.#attachments.pictures };
      if (edited.content.trim() || edited.pictures.length) onEdited(edited);
    });
    this.#editor.addEventListener("reset", () => {
      this.#editor.hidden = true;
      editButton.focus();
    });
    this.#editor.addEventListener("keydown", (event) => {
      if (event.key === "Escape" && !event.isComposing) this.#editor.reset();
    });
  }

  edit({ content, pictures = [] }) {
    this.#editor.hidden = false;
    this.#field.value = content;
    this.#attachments.pictures = pictures;
    this.#field.focus();
  }
}

export class AnswerView {
  node = fromTemplate("assistant-message");
  #reasoning = this.node.querySelector(".reasoning");
  #markdown = new MarkdownView(this.node.querySelector(".content"));
  #message;

  constructor(message, onRegenerate) {
    this.#message = message;
    copyOnClick(this.node.querySelector(".copy"), () => message.content);
    this.node.querySelector(".regenerate").addEventListener("click", onRegenerate);
    this.append(message);
  }

  append({ reasoning, content }) {
    if (reasoning) {
      this.#reasoning.hidden = false;
      this.#reasoning.lastElementChild.append(reasoning);
    }
    if (content) this.#markdown.append(content);
  }

  finish() {
    const { ending, model } = this.#message;
    this.node.querySelector(".hint").textContent = [ending, model].filter(Boolean).join(" · ");
    this.#markdown.finish();
  }
}
