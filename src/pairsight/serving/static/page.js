// The page's state: the photos on show, and the requests for those that have no answer yet.

import {Failure, ask, predict} from "./api.js";
import {MAX_PHOTOS, inFiles, inFolder, inTransfer} from "./drops.js";
import {count, draw, element, knowledge, labelList, spoken, summary} from "./view.js";

const AT_ONCE = 2;
const $ = id => document.getElementById(id);

let photos = [];
let round = new AbortController();
let known = {version: null, objectColumn: "object", maxBytes: Infinity};

async function describeModel() {
  try {
    const [labels, model, health] = await Promise.all(["labels", "model", "health"].map(a => ask(a)));
    known = {
      version: model.model_version,
      objectColumn: labels.object_column,
      maxBytes: health.max_upload_bytes,
    };
    Object.assign($("knows"), {textContent: knowledge(labels, model), className: ""});
    $("labels").querySelector("dl").replaceChildren(...labelList(labels));
    $("labels").hidden = false;
    const chosen = $("object").value;
    const choices = labels.objects.map(name => new Option(name, name, false, name === chosen));
    $("object").replaceChildren($("object").options[0], ...choices);
    $("version").textContent = `· Model ${[model.name, model.model_version].filter(Boolean).join(", ")}`;
  } catch (error) {
    if (!(error instanceof Failure)) throw error;
    const textContent = `What the model knows could not be loaded. ${error.message}`;
    Object.assign($("knows"), {textContent, className: "failed"});
  }
}

function query() {
  const parameters = new URLSearchParams(`${$("rule").value}&preview=true`);
  if ($("object").value) parameters.set("object", $("object").value);
  return parameters;
}

function say(text, failed = false, speech = "") {
  $("status").className = failed ? "failed" : "";
  $("status").replaceChildren(text, element("span", {className: "spoken"}, ` ${speech}`));
}

async function name(photo, stopped) {
  let outcome;
  try {
    outcome = {answer: await predict(photo.file, query(), known.maxBytes, stopped)};
  } catch (failure) {
    // The card has the name already.
    const message = failure.message.replace(`${photo.file.name}: `, "");
    outcome = {failure: {message, mayPass: failure.mayPass}};
  }
  if (stopped.aborted) return;
  draw(Object.assign(photo, outcome), known.objectColumn);
  if (!photo.answer) return;
  $("promise").textContent = photo.answer.promise?.join("\n") ?? "";
  if (photo.answer.model_version !== known.version) {
    known.version = photo.answer.model_version;
    describeModel();
  }
}

/** Asks about these photos, and about any others that still wait. */
async function nameAll(asked, note = "") {
  round.abort();
  const {signal} = (round = new AbortController());
  const waiting = [...new Set([...asked, ...photos.filter(p => !p.answer && !p.failure)])];
  for (const photo of waiting) draw(Object.assign(photo, {answer: null, failure: null}));
  $("retry").hidden = true;
  $("clear").hidden = false;
  say(`Looking at ${count(waiting.length, "photo")}… ${note}`);
  const queue = waiting.values();
  await Promise.all(Array.from({length: AT_ONCE}, async () => {
    for (const photo of queue) if (!signal.aborted) await name(photo, signal);
  }));
  if (signal.aborted) return;
  $("retry").hidden = !photos.some(p => p.failure?.mayPass);
  say(`${summary(waiting)} ${note}`, waiting.every(p => p.failure), spoken(waiting));
}

function add({photos: found, others, unreadable}) {
  const note = (others ? `Left out ${count(others, "file")} without a photo's ending. ` : "")
    + (unreadable ? `Could not open ${count(unreadable, "item")}.` : "");
  if (!found.length) {
    say(`That holds no photo. Give the files themselves, not links or text. ${note}`, true);
  } else if (photos.length + found.length > MAX_PHOTOS) {
    const remedy = `${photos.length ? "Clear it, add" : "Add"} fewer, or use pairsight predict.`;
    say(`The page holds ${count(MAX_PHOTOS, "photo")} at most, so none was added. ${remedy}`, true);
  } else {
    for (const photo of found) photo.card = element("article");
    photos = [...found, ...photos];
    $("answers").prepend(...found.map(photo => photo.card));
    nameAll(found, note);
    $("progress").scrollIntoView({block: "start"});
  }
}

function clear() {
  round.abort();
  photos = [];
  $("answers").replaceChildren();
  $("retry").hidden = $("clear").hidden = true;
  say("Cleared.");
  $("file").focus();
}

for (const [id, find] of [["file", inFiles], ["folder", inFolder]]) {
  $(id).onchange = () => {
    add(find($(id).files));
    $(id).value = "";  // Or choosing the same files again would be no change.
  };
}
$("options").onchange = () => {
  $("promise").textContent = "";
  if (photos.length) nameAll(photos);
};
$("retry").onclick = () => {
  nameAll(photos.filter(p => p.failure?.mayPass));
  $("clear").focus();
};
$("clear").onclick = clear;
document.ondragover = event => {
  event.preventDefault();
  $("drop").classList.add("over");
};
document.ondragleave = () => $("drop").classList.remove("over");
document.ondrop = event => {
  event.preventDefault();
  $("drop").classList.remove("over");
  inTransfer(event.dataTransfer).then(add);
};
document.addEventListener("paste", event => inTransfer(event.clipboardData).then(add));

if (location.search) {
  const textContent = `This page does not use ${location.search} in its address. Set the options below.`;
  Object.assign($("ignored"), {textContent, hidden: false});
}
describeModel();
