// Drawing one photo's card. A state is "open", "left out", or a list of words for each field.

import {byId, element} from "./elements.js";

export const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);
export const hasLabels = state => Array.isArray(state);

// Beside a given label, "Accept" would not say whose labels are meant.
export const acceptText = hasGiven => hasGiven ? "Use model" : "Accept";

export function verdict(card, state) {
  if (!hasLabels(state)) return state === "open" ? "" : "Left out";
  return same(state, card.given) ? "Kept" : same(state, card.proposed) ? "Accepted" : "Corrected";
}

export function newCard(card, address) {
  const item = byId("card").content.firstElementChild.cloneNode(true);
  const image = item.querySelector("img");
  item.dataset.number = card.number;
  item.querySelector(".name").textContent = card.name;
  item.querySelector("input").ariaLabel = `Select ${card.name}`;
  item.querySelector("[data-action=accept]").textContent = acceptText(card.given);
  image.onerror = () => { image.alt = "This photo cannot be shown."; };
  image.src = address;
  return item;
}

function labelLine(title, labels, against, stands) {
  const parts = labels.flatMap((words, field) => {
    const text = words.join(", ") || "(blank)";
    const differs = against && !same(words, against[field]);
    return [differs ? element("mark", {}, text) : text, " · "];
  });
  return [element("dt", {}, title), element("dd", {className: stands ? "stands" : ""}, ...parts.slice(0, -1))];
}

function marks(card, outcome, view) {
  const percent = share => `${Math.round(100 * share)}%`;
  return [
    view.unsaved ? ["Not saved", "outcome bad"] : view.saving ? ["Saving…", "outcome"] : [outcome, "outcome good"],
    [view.isAudit ? `${percent(1 - card.certainty)} suspect` : `${percent(card.certainty)} sure`, ""],
    [card.unfamiliar && "Unfamiliar", "warn"],
    [card.duplicate_set && `Near-duplicates ${card.duplicate_set}`, "warn"],
  ].filter(([text]) => text);
}

export function drawCard(item, card, state, view) {
  const outcome = verdict(card, state);
  const agrees = same(card.given, card.proposed);
  const confirmed = !view.saving && !view.unsaved;
  const classes = {
    decided: confirmed && hasLabels(state), "left-out": state === "left out", saving: view.saving,
    unsaved: view.unsaved, selected: view.selected, current: view.current,
  };
  for (const [name, on] of Object.entries(classes)) item.classList.toggle(name, on);

  const lines = [
    card.given && ["Label", card.given, null, outcome === "Kept" || !outcome],
    !agrees && ["Model", card.proposed, card.given, outcome === "Accepted" || (!outcome && !card.given)],
    outcome === "Corrected" && ["Yours", state, null, true],
  ].filter(Boolean);
  const shown = marks(card, outcome, view);
  item.querySelector("dl").replaceChildren(...lines.flatMap(line => labelLine(...line)));
  item.querySelector(".marks").replaceChildren(...shown.map(([text, className]) => element("span", {className}, text)));
  item.querySelector(".fault").textContent = card.refusal ?? "";
  item.querySelector("input").checked = view.selected;
  const spoken = lines.map(([title, labels]) => `${title}: ${labels.flat().join(", ")}`);
  item.ariaLabel = [...spoken, ...shown.map(([text]) => text), card.name, ...view.selected ? ["Selected"] : []].join(". ");

  const isOpen = state === "open";
  const offered = {keep: isOpen && !!card.given, accept: isOpen && !agrees, reopen: !isOpen, correct: true, leave: true};
  for (const button of item.querySelectorAll("button")) {
    const {action} = button.dataset;
    button.hidden = !offered[action];
    button.classList.toggle("wide", !["correct", "leave"].includes(action) && !(offered.keep && offered.accept));
  }
  // Tab visits the current card alone, and the arrows move between cards.
  for (const stop of [item, ...item.querySelectorAll("button, input")]) stop.tabIndex = view.current ? 0 : -1;
}
