// Shows a growing text as Markdown, which the server renders. No other module inserts HTML.
//
// New text appears at once, as it is, and is rendered a moment later. The work is linear in the
// text: settled blocks are not sent again, and a long open one only once it has grown by a tenth.

import * as api from "./api.js";
import { copyOnClick } from "./copy.js";
import { fromTemplate } from "./dom.js";

const PAUSE_MS = 250;
const LONG_BLOCK = 2000;
const GROWTH = 1.1;
const BUSY_RETRY_MS = 1000;
const TEXT_BLOCKS = "p, ul, ol, li, blockquote, h1, h2, h3, h4, h5, h6, figure, pre, pre > code";

// One request at a time, so that opening a long conversation does not fill the server's queue.
let queue = Promise.resolve();

export class MarkdownView {
  #container;
  #source = ""; // the text after the settled blocks
  #sentLength = 0; // how much of it the last request held
  #openNodes = [];
  #unrendered = Object.assign(document.createElement("span"), { className: "unrendered" });
  #gap = ""; // white space that rendering dropped, to show once more text follows
  #isWaiting = false;

  constructor(container) {
    this.#container = container;
  }

  append(text) {
    this.#source += text;
    this.#unrendered.append(this.#gap + text);
    this.#gap = "";
    if (!this.#unrendered.parentNode) this.#container.append(this.#unrendered);
    if (this.#isWaiting || (this.#sentLength > LONG_BLOCK && this.#source.length < this.#sentLength * GROWTH)) return;
    this.#isWaiting = true;
    setTimeout(() => this.#enqueue().then(() => (this.#isWaiting = false)), PAUSE_MS);
  }

  // Renders what is left. If the server cannot, it stays readable as plain text.
  async finish() {
    while ((await this.#enqueue())?.status === 429 && this.#container.isConnected) {
      await new Promise((resolve) => setTimeout(resolve, BUSY_RETRY_MS));
    }
  }

  // Resolves to the error, if there was one.
  #enqueue() {
    queue = queue.then(() => this.#render()).catch((error) => error);
    return queue;
  }

  async #render() {
    if (!this.#unrendered.textContent || !this.#container.isConnected) return;
    const sent = this.#source;
    this.#sentLength = sent.length;
    const { settled, open, rest } = await api.markdown(sent);
    const newer = this.#source.slice(sent.length);
    this.#source = rest + newer;
    this.#sentLength = rest.length;

    for (const node of [...this.#openNodes, this.#unrendered]) node.remove();
    this.#openNodes = blocks(open);
    this.#container.append(...blocks(settled), ...this.#openNodes);
    const end = this.#openNodes.length ? lastTextBlock(this.#container) : this.#container;
    const gap = end.matches("code") ? "" : rest.slice(rest.trimEnd().length);
    this.#gap = newer ? "" : gap;
    this.#unrendered.textContent = newer && gap + newer;
    end.append(this.#unrendered);
  }
}

function blocks(html) {
  const { content } = Object.assign(document.createElement("template"), { innerHTML: html });
  for (const pre of content.querySelectorAll("pre")) addCaption(pre);
  return [...content.children];
}

function addCaption(pre) {
  const code = pre.firstElementChild;
  const figure = fromTemplate("code-block");
  figure.querySelector("span").textContent = code.className.replace("language-", "");
  copyOnClick(figure.querySelector("button"), () => code.textContent.replace(/\n$/, ""));
  pre.replaceWith(figure);
  figure.append(pre);
}

// The innermost block at the end, where the text most likely goes on.
function lastTextBlock(parent) {
  const last = parent.lastElementChild;
  return last?.matches(TEXT_BLOCKS) ? lastTextBlock(last) : parent;
}
