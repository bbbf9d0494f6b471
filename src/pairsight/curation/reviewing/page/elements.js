// Users' text reaches the page only as text nodes and properties, never as markup.

export const byId = id => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// A screen reader repeats an alert whose text is set again, even to the same.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}
