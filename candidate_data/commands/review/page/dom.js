// The page is built from nodes and text, never from markup, so that class names, keywords and row
// texts cannot inject HTML.
export function createNode(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const node = Object.assign(document.createElement(name), properties);
  node.classList.add(...classes);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

export const getById = (id) => document.getElementById(id);
export const formatCount = (number) => number.toLocaleString("en");
export const formatPercent = (fraction) => `${(100 * fraction).toFixed(1)}%`;
export const clamp = (value, low, high) => Math.max(low, Math.min(value, high));

export function createImage(url) {
  const image = createNode("img", { src: url, alt: "", draggable: false });
  // Interpolation would hide single-pixel differences between thumbnails.
  image.onload = () => image.classList.toggle("tiny", image.naturalWidth <= 96);
  return image;
}

export const renderContent = (row) => (row.image ? createImage(row.image) : createNode("p.text", {}, row.text));

export function renderBadge(decision, value) {
  return decision && createNode(`span.badge.${decision}`, {}, value ? `→ ${value}` : decision);
}

export function renderChips(choices, current, onChoose) {
  const renderChip = ([name, title]) =>
    createNode("button.chip", { ariaPressed: String(name === current), onclick: () => onChoose(name) }, title);
  return createNode("div.chips", {}, Object.entries(choices).map(renderChip));
}

export const renderEmptyState = (message) => createNode("p.empty", {}, message);
