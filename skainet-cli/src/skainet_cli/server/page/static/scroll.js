// Keeps the end of the conversation in view as it grows, unless the reader has scrolled up.

import { element } from "./dom.js";

const NEAR_END_PX = 8;
const scroller = element("scroller");
let isFollowing = true;
let lastTop = 0;

export function followEnd() {
  isFollowing = true;
  scroller.scrollTop = scroller.scrollHeight;
  lastTop = scroller.scrollTop;
}

scroller.addEventListener("scroll", () => {
  const { scrollHeight, scrollTop, clientHeight } = scroller;
  const isAtEnd = scrollHeight - scrollTop - clientHeight < NEAR_END_PX;
  isFollowing = isAtEnd || (isFollowing && scrollTop >= lastTop);
  lastTop = scrollTop;
});

// Unfolded reasoning is read from its start.
scroller.addEventListener("click", ({ target }) => {
  if (target.matches("details:not([open]) > summary")) isFollowing = false;
});

const observer = new ResizeObserver(() => {
  const editor = scroller.querySelector(".editor:focus-within");
  if (editor) editor.scrollIntoView({ block: "nearest" });
  else if (isFollowing) followEnd();
});
observer.observe(scroller);
observer.observe(element("transcript"));
