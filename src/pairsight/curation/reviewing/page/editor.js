// The dialog in which the labels of one photo, or of many, are corrected.

import {byId, element} from "./elements.js";

const MOST_CHIPS = 12;
const dialog = byId("editor");
const form = dialog.querySelector("form");
const fault = form.querySelector(".fault");
const spelling = word => word.normalize("NFKC").toLowerCase().replace(/(\s|_|(?<!\d)\.|\.(?!\d))+/g, " ").trim();

form.querySelector("[type=button]").onclick = () => dialog.close();

// Returns a field's controls, and a function from the words that a photo has to those that it gets.
function fieldEditor({name, several}, place, words, cells, likely, mayBeBlank) {
  const share = word => cells.filter(cell => cell.includes(word)).length;
  const agreed = cells.every(cell => cell[0] === cells[0][0]);
  const offered = new Set([...cells.flat(), ...likely, ...words.length <= MOST_CHIPS ? words : []]);
  const choice = (text, properties) => {
    const input = element("input", {type: several ? "checkbox" : "radio", name: `field-${place}`, ...properties});
    return {input, chip: element("label", {className: "chip"}, input, text)};
  };
  const choices = [...offered].map(word => ({
    cell: [word],
    ...choice(word, {checked: share(word) === cells.length, indeterminate: share(word) % cells.length > 0}),
  }));
  if (!several && mayBeBlank) choices.push({cell: [], ...choice("(blank)", {checked: agreed && !cells[0].length})});
  if (!several && !agreed) choices.unshift({cell: null, ...choice("As each is", {checked: true})});

  const typed = element("input", {
    type: "text", autocomplete: "off", autocapitalize: "none", ariaLabel: `Type a word for ${name}`,
    placeholder: several ? "Add words, with ; between them" : "Type another word",
  });
  const list = element("datalist", {id: `words-${place}`}, ...words.map(value => element("option", {value})));
  const hint = element("p", {role: "status"});
  const known = word => words.includes(word) ? word : words.find(own => spelling(own) === spelling(word));
  const typedWords = () => (several && !known(typed.value) ? typed.value.split(";") : [typed.value])
    .filter(word => word.trim()).map(word => known(word) ?? word.trim());
  typed.setAttribute("list", list.id);

  let chosen = choices.find(({input}) => input.checked);
  const refresh = () => {
    const fresh = typedWords().filter(word => !known(word));
    hint.textContent = fresh.map(word => `“${word}” is a new word.`).join(" ");
    if (!several && chosen) chosen.input.checked = !typedWords().length;
  };
  typed.oninput = refresh;
  for (const own of several ? [] : choices) {
    own.input.onchange = () => { chosen = own; typed.value = ""; refresh(); };
  }

  function apply(cell) {
    if (!several) return typedWords().length ? typedWords() : chosen.cell ?? cell;
    const stays = ({input, cell: [word]}) => input.indeterminate ? cell.includes(word) : input.checked;
    return [...new Set([...choices.filter(stays).flatMap(own => own.cell), ...typedWords()])].sort();
  }
  const node = element("fieldset", {}, element("legend", {}, name), ...choices.map(own => own.chip), typed, list, hint);
  return {node, typed, apply};
}

// Resolves to the new labels of each of `labels`, or to nothing if the dialog is dismissed.
export function edit({title, photo, labels, likely, review}) {
  const editors = review.fields.map((field, place) => fieldEditor(
    field, place, review.words[place], labels.map(own => own[place]), likely.flatMap(own => own[place] ?? []),
    review.may_be_blank,
  ));
  const image = form.querySelector("img");
  byId("editor-title").textContent = title;
  form.querySelector(".fields").replaceChildren(...editors.map(editor => editor.node));
  fault.textContent = "";
  image.hidden = !photo;
  image.removeAttribute("src");  // Or the last photo would show until this one has loaded.
  if (photo) image.src = photo;
  dialog.showModal();
  // On a phone, a focused text box would bring up a keyboard that hides the words to tap.
  if (!matchMedia("(pointer: coarse)").matches) editors[0].typed.focus();

  return new Promise(resolve => {
    dialog.onclose = () => dialog.open || resolve();
    form.onsubmit = event => {
      event.preventDefault();
      const edited = labels.map(own => own.map((cell, place) => editors[place].apply(cell)));
      const lacks = own => review.may_be_blank ? own.every(cell => !cell.length) : own.some(cell => !cell.length);
      const lacking = edited.find(lacks);
      if (lacking) {
        const {name} = review.fields[lacking.findIndex(cell => !cell.length)];
        fault.textContent = `Choose a word for ${name}, or cancel and leave the photo out.`;
        return;
      }
      resolve(edited);
      dialog.close();
    };
  });
}
