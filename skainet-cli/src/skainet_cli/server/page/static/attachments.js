// The pictures of a message that is being written: pasted, dropped or chosen, and removable.

import { notify } from "./dom.js";
import { readPicture, thumbnail } from "./pictures.js";
import { warnIfBlind } from "./settings.js";

export class Attachments {
  #form;
  #pictures = [];
  #reading = Promise.resolve();

  // It takes the files that are pasted or dropped within `area`.
  constructor(form, area = form) {
    this.#form = form;
    const chooser = form.querySelector("[type=file]");
    form.querySelector(".attach").addEventListener("click", () => chooser.click());
    chooser.addEventListener("change", () => {
      this.#add([...chooser.files]);
      chooser.value = "";
    });
    area.addEventListener("paste", (event) => {
      // Office programs put a picture of the copied text beside it.
      const isText = ["text/plain", "text/html"].every((type) => event.clipboardData.types.includes(type));
      if (!isText) this.#takeFiles(event, event.clipboardData);
    });
    area.addEventListener("dragover", (event) => {
      if (event.dataTransfer.types.includes("Files")) event.preventDefault();
    });
    area.addEventListener("drop", (event) => this.#takeFiles(event, event.dataTransfer));
  }

  get pictures() {
    return this.#pictures;
  }

  set pictures(pictures) {
    this.#pictures = pictures;
    const nodes = pictures.map((picture) => thumbnail(picture, () => this.#remove(picture)));
    this.#form.querySelector(".pictures").replaceChildren(...nodes);
  }

  // Resolves when all the files so far have been read.
  ready() {
    return this.#reading;
  }

  #takeFiles(event, { files }) {
    if (!files.length) return;
    event.preventDefault();
    event.stopPropagation();
    this.#add([...files]);
  }

  #add(files) {
    notify("");
    warnIfBlind();
    for (const file of files) {
      this.#reading = this.#reading
        .then(() => readPicture(file))
        .then((picture) => (this.pictures = [...this.pictures, picture]))
        .catch(() => notify(`${file.name} is not a picture that this browser can read; use PNG, JPEG, WebP or GIF.`));
    }
  }

  #remove(picture) {
    this.pictures = this.pictures.filter((other) => other !== picture);
    this.#form.querySelector("textarea").focus();
  }
}
