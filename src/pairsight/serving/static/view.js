// Answers as elements and as sentences. Names only ever become text, never markup.

const NAMES_SHOWN = 4;
const ANSWERS_SPOKEN = 5;
const UNFAMILIAR = "Unfamiliar: this is unlike the training photos, so it may be none of these.";
const UNSURE = "Unsure: check this answer before you use it.";

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;
const pairName = ({attribute, object}) => `${attribute} ${object}`;
const best = ({predictions: [first]}) => `${pairName(first)}, ${percent(first.probability)}`;
const warnings = answer => [answer.unfamiliar && UNFAMILIAR, answer.unsure && UNSURE].filter(Boolean);
const term = (name, text) => [element("dt", {}, name), element("dd", {}, text)];

function row(pair) {
  const mark = pair.seen ? "seen" : "unseen";
  return element("li", {},
    element("b", {}, pairName(pair)),
    element("span", {className: mark}, mark),
    element("span", {className: "probability"}, percent(pair.probability, 1)),
    element("progress", {value: pair.probability, ariaHidden: "true"}),
  );
}

function field([column, choices]) {
  const chosen = choices.filter((choice, rank) => choice.chosen ?? rank === 0);
  const texts = chosen.map(c => `${c.name} ${percent(c.probability)}${c.unsure ? " (unsure)" : ""}`);
  return term(column, texts.join(", "));
}

/** Fills a photo's card with its answer, its failure, or neither while it waits. */
export function draw({card, name, answer, failure}, objectColumn) {
  const title = element("h2", {}, name);
  card.ariaBusy = String(!answer && !failure);
  if (!answer) {
    const className = failure ? "failed" : "quiet";
    card.replaceChildren(title, element("p", {className}, failure?.message ?? "Waiting…"));
    return;
  }
  const fields = [[objectColumn, [answer.object]], ...Object.entries(answer.attributes)];
  card.replaceChildren(
    element("header", {},
      element("img", {src: answer.preview, alt: `Preview of ${name}`}),
      element("div", {}, title, element("p", {className: "best"}, best(answer))),
    ),
    ...warnings(answer).map(text => element("p", {className: "warning"}, text)),
    element("dl", {}, ...fields.flatMap(field)),
    element("ol", {}, ...answer.predictions.map(row)),
  );
}

/** Words the answers for a screen reader, which would not otherwise notice the cards. */
export function spoken(photos) {
  if (photos.length > ANSWERS_SPOKEN) return "Each photo has its heading below.";
  return photos.map(({name, answer, failure}) => answer
    ? [`${name}: ${best(answer)}.`, ...warnings(answer)].join(" ")
    : `${name}: ${failure.message}`).join(" ");
}

export function summary(photos) {
  const tally = (test, word) => {
    const number = photos.filter(test).length;
    return number ? ` ${number.toLocaleString("en")} ${word}.` : "";
  };
  return `Named ${photos.filter(p => p.answer).length.toLocaleString("en")} of ${count(photos.length, "photo")}.`
    + tally(p => p.answer?.unsure, "unsure")
    + tally(p => p.answer?.unfamiliar, "unfamiliar")
    + tally(p => p.failure, "failed");
}

function some(names) {
  return names.slice(0, NAMES_SHOWN).join(", ") + (names.length > NAMES_SHOWN ? ", …" : "");
}

export function knowledge({objects, attributes}, {estimate}) {
  const columns = Object.entries(attributes).map(([column, names]) => {
    const noun = column === "attribute" ? count(names.length, column) : `${count(names.length, "value")} of ${column}`;
    return `${noun} (${some(names)})`;
  });
  const parts = new Intl.ListFormat("en").format([`${count(objects.length, "object")} (${some(objects)})`, ...columns]);
  const known = `This model knows ${parts}. It names any photo with these words.`;
  if (!estimate?.figures.pair) return known;
  const [value, low, high] = ["value", "low", "high"].map(key => Math.round(estimate.figures.pair[key]));
  return `${known} By ${estimate.source}, it gets about ${value}% of pairs right (${low} to ${high}).`;
}

export function labelList({object_column, objects, attributes}) {
  const columns = [[object_column, objects], ...Object.entries(attributes)];
  return columns.flatMap(([column, names]) => term(column, names.join(", ")));
}
