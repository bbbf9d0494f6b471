// The page's state, and what keys and taps do to it.

import {acceptText, drawCard, hasLabels, newCard, same} from "./cards.js";
import {edit} from "./editor.js";
import {byId, counted, element, setText} from "./elements.js";
import {Saver, ask} from "./saving.js";

const [grid, filters] = [byId("grid"), byId("filters")];
const ACTIONS = {
  accept: {key: "a", done: "Accepted", to: card => card.proposed},
  keep: {key: "k", done: "Kept", to: card => card.given},
  correct: {key: "c", done: "Corrected"},
  leave: {key: "x", done: "Left out", to: () => "left out"},
  reopen: {key: "r", done: "Reopened", to: () => "open"},
};

let review, saver;
let view = {numbers: [], earlier: 0, later: 0};
let current = 0, anchor = 0, latestLoad = 0;
const cards = new Map(), selected = new Set(), steps = [];

const say = text => { byId("said").textContent = text; };
const stateOf = card => saver.waiting.get(card.number)?.to ?? card.saved;
const filterValues = () => Object.fromEntries(new FormData(filters));

function showTrouble(id, text, retry) {
  const banner = byId(id);
  banner.hidden = !text;
  setText(banner.querySelector("p"), text);
  banner.querySelector("button").onclick = retry;
}

function drawWords(words) {
  const {label} = filters.elements, chosen = label.value;
  const groups = review.fields.map(({name}, place) => element(
    "optgroup", {label: name}, ...words[place].map(word => new Option(word, `${place}:${word}`)),
  ));
  label.replaceChildren(label.options[0], ...groups);
  label.value = chosen;
  if (label.selectedIndex < 0) label.value = "";
}

function take(answer) {
  for (const card of answer.cards) cards.set(card.number, card);
  if (!same(answer.words, review.words)) drawWords(answer.words);
  Object.assign(review, {counts: answer.counts, words: answer.words});
}

function draw() {
  view.numbers.forEach((number, place) => {
    const card = cards.get(number), saving = saver.waiting.has(number);
    const looks = {
      saving, unsaved: saving ? !!saver.failure : !!card.refusal, selected: selected.has(number),
      current: place === current, isAudit: review.is_audit,
    };
    const item = grid.children[place], drawn = JSON.stringify([looks, stateOf(card), card.refusal]);
    if (item.drawn !== drawn) drawCard(item, card, stateOf(card), looks);
    item.drawn = drawn;
  });
  const total = Object.values(review.counts).reduce((sum, count) => sum + count);
  const decided = total - review.counts.open;
  byId("progress").textContent = `${decided.toLocaleString("en")} of ${counted(total, "photo")} decided`;
  Object.assign(document.querySelector("progress"), {max: total, value: decided});
  byId("bulk").hidden = !selected.size;
  const hasGiven = [...selected].some(number => cards.get(number).given);
  byId("bulk").querySelector("[data-action=keep]").hidden = !hasGiven;
  setText(byId("bulk").querySelector("[data-action=accept]"), acceptText(hasGiven));
  byId("select").textContent = selected.size ? `Deselect ${selected.size}` : "Select page";
  byId("undo").disabled = !steps.length;
  byId("empty").hidden = view.numbers.length > 0;
  byId("empty").textContent = review.counts.open ? "No photo matches these filters."
    : `Every photo is decided. Next: ${review.train_command}`;

  const waiting = saver.waiting.size, refused = [...cards.values()].filter(card => card.refusal);
  const lost = count => `${counted(count, "decision")} ${count === 1 ? "is" : "are"} not saved.`;
  const trouble = waiting && saver.failure ? `${lost(waiting)} ${saver.failure} This page keeps trying, so leave it open.`
    : refused.length ? `${lost(refused.length)} ${refused[0].name}: ${refused[0].refusal}` : "";
  showTrouble("unsaved", trouble, () => {
    for (const card of saver.failure ? [] : refused) delete card.refusal;
    saver.send();
    draw();
    grid.children[current]?.focus({preventScroll: true});
  });
  byId("unsaved").querySelector("button").textContent = saver.failure ? "Save again" : "Dismiss";
  byId("saving").textContent = trouble ? "Not saved" : waiting ? "Saving…" : "All saved";
  byId("saving").classList.toggle("failed", !!trouble);
}

function moveTo(place) {
  current = Math.max(0, Math.min(place, view.numbers.length - 1));
  draw();
  grid.children[current]?.focus();
}

function show(shown) {
  view = shown;
  current = anchor = 0;
  selected.clear();
  grid.replaceChildren(...view.numbers.map(number => newCard(cards.get(number), `${review.listing}/small/${number}`)));
  const {earlier, later, numbers: {length}} = view;
  const [from, to, all] = [earlier + 1, earlier + length, earlier + length + later].map(n => n.toLocaleString("en"));
  byId("place").textContent = length ? `${from} to ${to} of ${all}` : "";
  byId("previous").disabled = !earlier;
  byId("next").disabled = !length;
  byId("next").textContent = later || !length ? "Next" : "From the top";
  draw();
}

async function load(place = {}, takeFocus = true) {
  const turn = ++latestLoad, query = filterValues();
  await saver.settled;  // Or the page would list photos that have just been decided.
  try {
    const {cards: listed, ...rest} = await ask(`${review.listing}/cards?${new URLSearchParams({...query, ...place})}`, "cards");
    if (turn !== latestLoad) return;
    showTrouble("unloaded", "");
    for (const card of listed) card.refusal = cards.get(card.number)?.refusal;
    take({...rest, cards: listed});
    show({...rest, query, numbers: listed.map(card => card.number)});
  } catch (error) {
    if (turn === latestLoad) showTrouble("unloaded", `The photos could not be loaded. ${error.message}`, () => load(place));
    return;
  }
  if (takeFocus) {
    grid.firstElementChild?.focus({preventScroll: true});
    scrollTo(0, 0);
  } else {
    say(view.numbers.length ? `Showing ${byId("place").textContent}.` : byId("empty").textContent);
  }
}

function change(changes) {
  for (const {number} of changes) delete cards.get(number).refusal;
  saver.add(changes);
}

async function corrections(chosen) {
  const [first] = chosen, alone = chosen.length === 1;
  return edit({
    title: alone ? first.name : `Correct ${counted(chosen.length, "photo")}`,
    photo: alone && `${review.listing}/large/${first.number}`,
    labels: chosen.map(card => hasLabels(stateOf(card)) ? stateOf(card) : card.given ?? card.proposed),
    likely: alone ? [first.proposed, first.runners_up] : [],
    review,
  });
}

async function act(name, numbers, advance) {
  const action = ACTIONS[name], chosen = numbers.map(number => cards.get(number));
  const states = action.to ? chosen.map(action.to) : chosen.length && await corrections(chosen);
  if (!states) return;
  const changes = numbers.map((number, place) => ({number, to: states[place]})).filter(({to}) => to);
  if (!changes.length) return;
  const before = changes.map(({number}) => ({number, to: stateOf(cards.get(number))}));
  const text = `${action.done} ${changes.length === 1 ? cards.get(changes[0].number).name : counted(changes.length, "photo")}.`;
  steps.push({before, text, view});
  change(changes);
  say(text);
  for (const number of numbers) selected.delete(number);
  const last = Math.max(...numbers.map(number => view.numbers.indexOf(number)));
  if (advance && name !== "reopen") {
    moveTo(last + 1);
    // Off the cards, a further key cannot decide the last one again.
    if (last === view.numbers.length - 1) byId("next").focus();
  } else {
    current = last;
    draw();
    grid.children[current]?.focus({preventScroll: true});
  }
}

function undo() {
  const step = steps.pop();
  if (!step) return;
  latestLoad++;
  change(step.before);
  if (step.view !== view) {
    for (const [name, value] of Object.entries(step.view.query)) filters.elements[name].value = value;
    show(step.view);
  }
  say(`Undone: ${step.text}`);
  moveTo(view.numbers.indexOf(step.before[0].number));
}

function select(places, on) {
  for (const place of places) selected[on ? "add" : "delete"](view.numbers[place]);
  say(`${counted(selected.size, "photo")} selected.`);
  draw();
}

const between = (one, other) => [...view.numbers.keys()].slice(Math.min(one, other), Math.max(one, other) + 1);
const selection = () => view.numbers.filter(number => selected.has(number));
const placeOf = node => [...grid.children].indexOf(node.closest(".card"));

function onKey(event) {
  const {target} = event, key = event.key.toLowerCase(), command = event.ctrlKey || event.metaKey;
  if (event.altKey || target.closest("dialog, #filters")) return;
  const onCard = target === document.body || target.matches(".card");
  const inGrid = onCard || !!target.closest(".card");
  const columns = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  const stride = {arrowleft: -1, arrowright: 1, arrowup: -columns, arrowdown: columns, home: -Infinity, end: Infinity}[key];
  const name = key === "enter" && onCard ? "correct" : Object.keys(ACTIONS).find(own => ACTIONS[own].key === key);
  const move = () => {
    const from = current;
    moveTo(inGrid ? current + stride : current);
    if (event.shiftKey) select(between(from, current), true);
  };
  const decide = () => {
    if (selected.size) act(name, selection(), true);
    else if (inGrid) act(name, view.numbers.slice(current, current + 1), true);
  };
  const handler = command ? {a: () => select(view.numbers.keys(), true), z: !event.shiftKey && undo}[key]
    : stride ? move : name ? decide : {
      " ": onCard && (() => select(between(current, current), !selected.has(view.numbers[current]))),
      escape: () => select(view.numbers.keys(), false),
      u: undo,
      n: () => byId("next").click(),
      p: () => byId("previous").click(),
      "/": () => { showFilters(true); filters.elements.name.focus(); },
      "?": () => byId("help").showModal(),
    }[key];
  if (!handler) return;
  event.preventDefault();
  // A key that is held down must not decide photos that nobody has looked at.
  if (stride || !event.repeat) handler();
}

function onGridClick(event) {
  const place = placeOf(event.target), {action} = event.target.dataset;
  if (action) {
    // The second click of a double one would land on the button that takes the first one's place.
    if (event.detail < 2) act(action, [view.numbers[place]], false);
  } else if (event.target.matches("input")) {
    current = place;
    select(between(event.shiftKey ? anchor : place, place), event.target.checked);
    anchor = place;
  }
}

function showFilters(on) {
  filters.classList.toggle("shown", on);
  byId("show-filters").ariaExpanded = on;
}

function listen() {
  let typing;
  document.addEventListener("keydown", onKey);
  grid.addEventListener("click", onGridClick);
  grid.addEventListener("focusin", ({target}) => { current = placeOf(target); draw(); });
  byId("bulk").onclick = ({target}) => target.dataset.action && act(target.dataset.action, selection(), true);
  byId("select").onclick = () => select(view.numbers.keys(), !selected.size);
  byId("undo").onclick = undo;
  byId("next").onclick = () => load(view.later ? {after: view.last} : {});
  byId("previous").onclick = () => load({before: view.first});
  byId("show-help").onclick = () => byId("help").showModal();
  byId("show-filters").onclick = () => showFilters(!filters.classList.contains("shown"));
  filters.oninput = ({target}) => {
    clearTimeout(typing);
    typing = setTimeout(() => load({}, false), target.name === "name" ? 200 : 0);
  };
  filters.onsubmit = event => { event.preventDefault(); clearTimeout(typing); load(); };
  addEventListener("beforeunload", event => { if (saver.waiting.size) event.preventDefault(); });
}

function describe() {
  const title = review.is_audit ? "Review the audit" : "Review new photos";
  const {flag} = filters.elements;
  document.title = `${title}: pairsight`;
  document.querySelector("h1").textContent = title;
  byId("table").textContent = review.table;
  byId("command").textContent = review.train_command;
  byId("notes").hidden = !review.notes.length;
  byId("notes").querySelector("summary").textContent = counted(review.notes.length, "note");
  byId("notes").querySelector("ul").replaceChildren(...review.notes.map(note => element("li", {}, note)));
  for (const option of [...flag.options]) if (option.value && !review.flags.includes(option.value)) option.remove();
  flag.parentElement.hidden = !review.flags.length;
  drawWords(review.words);
}

async function start() {
  try {
    review = await ask("overview", "listing");
  } catch (error) {
    return showTrouble("unloaded", `The review could not be loaded. ${error.message}`, () => location.reload());
  }
  saver = new Saver(`${review.listing}/decisions`, review.max_changes, answer => {
    for (const card of answer?.cards ?? []) card.refusal = answer.refused[card.number];
    if (answer) take(answer);
    draw();
  });
  describe();
  listen();
  await load();
}

start();
