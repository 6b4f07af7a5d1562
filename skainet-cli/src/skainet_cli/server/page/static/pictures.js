// A picture is an `id`, a `name`, and a data: `url`, which is missing if the browser did not keep it.

import { fromTemplate, newId } from "./dom.js";

const SENT_AS_THEY_ARE = ["image/png", "image/jpeg", "image/webp", "image/gif"];
const MAX_BYTES = 2 << 20; // each turn sends all the pictures again
const MAX_SIDE = 3072;

// Rejects if the browser cannot show the file.
export async function readPicture(file) {
  const bitmap = await createImageBitmap(file);
  const isFit = SENT_AS_THEY_ARE.includes(file.type) && file.size <= MAX_BYTES;
  const url = isFit ? await dataUrl(file) : asJpeg(bitmap);
  bitmap.close();
  return { id: newId(), name: file.name, url };
}

function dataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result), onerror: reject });
    reader.readAsDataURL(file);
  });
}

function asJpeg(bitmap) {
  const scale = Math.min(1, MAX_SIDE / Math.max(bitmap.width, bitmap.height));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * scale));
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  const context = Object.assign(canvas.getContext("2d"), { fillStyle: "white", imageSmoothingQuality: "high" });
  context.fillRect(0, 0, width, height);
  context.drawImage(bitmap, 0, 0, width, height);
  return canvas.toDataURL("image/jpeg", 0.92);
}

// It has a button only if there is `onRemove`.
export function thumbnail({ name, url }, onRemove) {
  const node = fromTemplate("thumbnail");
  const [image, button] = node.children;
  Object.assign(image, url ? { src: url, alt: name, title: name } : { alt: `${name} was not saved` });
  Object.assign(button, { hidden: !onRemove, ariaLabel: `Remove ${name}`, onclick: onRemove });
  return node;
}

// A message's content as the API takes it.
export function contentOf({ content, pictures = [] }) {
  const parts = pictures.filter(({ url }) => url).map(({ url }) => ({ type: "image_url", image_url: { url } }));
  return parts.length ? [...parts, { type: "text", text: content }] : content;
}
