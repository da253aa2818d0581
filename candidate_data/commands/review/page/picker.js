import { clamp, createNode, getById } from "./dom.js";

const MAX_OPTIONS = 12;

function findMatches(classes, query) {
  const folded = query.toLowerCase();
  const getRank = (name) =>
    name === query ? 0 : name.toLowerCase() === folded ? 1 : 2 + name.toLowerCase().indexOf(folded);
  const matches = classes.filter((name) => name.toLowerCase().includes(folded)).sort((a, b) => getRank(a) - getRank(b));
  const isNew = query && !matches.some((name) => name.toLowerCase() === folded);
  return [...matches.slice(0, MAX_OPTIONS), ...(isNew ? [query] : [])];
}

// Resolves with the chosen class, or null on Escape.
export function pickClass(classes) {
  const [dialog, search, list] = ["picker", "picker-search", "picker-options"].map(getById);
  let options, cursor;
  return new Promise((resolve) => {
    const selectClass = (name) => {
      resolve(name);
      dialog.close();
    };
    const renderOption = (name, index) => {
      const properties = { role: "option", ariaSelected: String(index === cursor), onclick: () => selectClass(name) };
      const hint = !classes.includes(name) && createNode("small", {}, "new class: ↓, then Enter");
      return createNode("button", properties, name, hint);
    };
    const renderOptions = () => list.replaceChildren(...options.map(renderOption));
    search.oninput = () => {
      options = findMatches(classes, search.value.trim());
      // A typo followed by Enter must not create a class.
      cursor = classes.includes(options[0]) ? 0 : -1;
      renderOptions();
    };
    search.onkeydown = (event) => {
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (!step && event.key !== "Enter") return;
      event.preventDefault();
      event.stopPropagation();
      if (step) cursor = clamp(cursor + step, 0, options.length - 1);
      else if (options[cursor]) selectClass(options[cursor]);
      renderOptions();
    };
    dialog.oncancel = () => resolve(null);
    search.value = "";
    search.oninput();
    dialog.showModal();
  });
}
