// Keeps each conversation's pictures in IndexedDB. One photo would fill the local storage.

import { notify } from "./dom.js";

const STORE = "pictures";
let database;

function openDatabase() {
  return new Promise((resolve, reject) => {
    const request = indexedDB.open("skainet");
    request.onupgradeneeded = () => request.result.createObjectStore(STORE);
    request.onsuccess = () => resolve(request.result);
    request.onerror = reject;
  });
}

// Resolves to the result of the request that `action` makes, once that is committed.
async function transact(mode, action) {
  const transaction = (await (database ??= openDatabase())).transaction(STORE, mode);
  const request = action(transaction.objectStore(STORE));
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = reject;
  });
}

const picturesOf = (messages) => messages.flatMap(({ pictures }) => pictures ?? []);

export function savePictures({ id, messages }) {
  const urls = new Map(picturesOf(messages).map((picture) => [picture.id, picture.url]));
  if (!urls.size) return deletePictures(id);
  transact("readwrite", (store) => store.put(urls, id)).catch(() =>
    notify("The pictures were not saved: the browser's storage is full or turned off. Deleting old chats makes room."),
  );
}

// Gives the pictures of a stored conversation their URLs again.
export async function loadPictures({ id, messages }) {
  const pictures = picturesOf(messages);
  if (!pictures.length) return;
  const urls = await transact("readonly", (store) => store.get(id)).catch(() => null);
  for (const picture of pictures) picture.url = urls?.get(picture.id);
  if (pictures.some(({ url }) => !url)) notify("Some pictures of this chat were not saved, so the model no longer sees them.");
}

export function deletePictures(id) {
  transact("readwrite", (store) => store.delete(id)).catch(() => {}); // without storage, there are none
}
