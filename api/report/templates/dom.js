// Builds elements. Strings always become text nodes, never markup.
"use strict";

const find = (selector) => document.querySelector(selector);
const numberText = (value) => value.toLocaleString("en", value < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 });
const counted = (count, noun) => `${numberText(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share) => (share > 0 && share < 0.0005 ? "<0.1%" : `${(100 * share).toFixed(1)}%`);
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter((child) => child !== null && child !== undefined && child !== false));
  return made;
}

const note = (...children) => element("p", "note", ...children);

function button(className, onClick, ...children) {
  const made = element("button", className, ...children);
  made.addEventListener("click", onClick);
  return made;
}

// A long list is one stop for Tab, and the arrow keys move within it.
function moveByArrows(list) {
  list.addEventListener("keydown", (event) => {
    const items = [...list.querySelectorAll("button")], here = items.indexOf(event.target);
    const step = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, End: Infinity, Home: -Infinity }[event.key];
    if (!step || here < 0) return;
    event.preventDefault();
    items[clamp(here + step, 0, items.length - 1)].focus();
  });
  list.addEventListener("focusin", (event) => setTabStop(list, event.target));
  return list;
}

function setTabStop(list, stop = list.querySelector("button")) {
  for (const item of list.querySelectorAll("button")) item.tabIndex = item === stop ? 0 : -1;
}
