import { createNode, formatCount, formatPercent, renderContent } from "./dom.js";
import { decideAs, Grid } from "./grid.js";
import { pickClass } from "./picker.js";

const formatInterval = (value, low, high) =>
  `${formatPercent(value)} (${formatPercent(low)} to ${formatPercent(high)})`;
const confirmLabel = (item) => (item.row.label === null ? null : { decision: "confirm" });

// Choosing the label that a row already has confirms it, and so does not count as noise.
const relabelAs = (getLabel) => (item) => {
  const value = getLabel(item);
  if (!value) return null;
  return value === item.row.label ? { decision: "confirm" } : { decision: "relabel", value };
};
const acceptSuggestion = relabelAs((item) => item.suggested);

export class RowGrid extends Grid {
  constructor(app, queue, title, emptyMessage) {
    super(app, queue);
    const isText = app.dataset.kind === "text";
    Object.assign(this, { title, emptyMessage, layout: isText ? "texts" : "images", pageSize: isText ? 9 : 24 });
  }

  renderHeading() {
    const { noise } = this.page;
    const rate = noise && formatInterval(noise.share, noise.low, noise.high);
    const noiseRate = noise && createNode("span.noise", {}, `Wrong labels: ${rate}, from ${formatCount(noise.rows)} rows`);
    return createNode("div.heading", {}, createNode("h2", {}, this.title), noiseRate, this.renderRange());
  }

  renderCard({ row, suggested, note }) {
    const hint = [suggested && `${suggested}?`, note].filter(Boolean).join(" · ");
    const label = createNode("strong", {}, row.label ?? "no label");
    const title = `${row.label ?? ""} ${hint} ${row.name}`;
    return [renderContent(row), createNode("div.caption", { title }, label, createNode("span", {}, hint))];
  }

  getVerdictBindings() {
    return [
      { key: "c", name: "Confirm", className: "confirm", run: () => this.applyDecision(confirmLabel) },
      { key: "x", name: "Reject", className: "reject", run: () => this.applyDecision(decideAs("reject")) },
      { key: "r", name: "Relabel", className: "relabel", run: () => this.relabelSelection() },
      { key: "s", name: "Take suggestion", run: () => this.applyDecision(acceptSuggestion) },
      { key: "enter", name: "Confirm the rest", run: () => this.decideRemaining(confirmLabel) },
    ];
  }

  async relabelSelection() {
    const { classes } = this.app.dataset;
    const name = this.cards.length ? await pickClass(classes) : null;
    if (name === null) return;
    if (!classes.includes(name)) classes.push(name);
    await this.applyDecision(relabelAs(() => name));
  }
}

class KeywordRowGrid extends RowGrid {
  constructor(keywords, { keyword, label }) {
    const queue = { name: "keyword-rows", of: keyword, label };
    super(keywords.app, queue, `“${keyword}” in ${label}, in random order`, "This keyword has no rows.");
    Object.assign(this, { keywords, returnPosition: keywords.position });
  }

  getVerdictBindings() {
    const returnToKeywords = () => this.keywords.loadPage(this.returnPosition);
    return [...super.getVerdictBindings(), { key: "escape", name: "Keywords", run: returnToKeywords }];
  }
}

export class KeywordGrid extends Grid {
  pageSize = 6;
  layout = "keywords";
  emptyMessage = "No row has a keyword.";

  constructor(app) {
    super(app, { name: "keywords" });
  }

  renderHeading() {
    return createNode("div.heading", {}, createNode("h2", {}, "Which keywords find their class?"), this.renderRange());
  }

  renderCard({ keyword, label, rows, precision, low, high, examples }) {
    const estimate = precision !== null && createNode("span", {}, `precision ${formatInterval(precision, low, high)}`);
    const size = createNode("span", {}, `${formatCount(rows)} rows of ${label}`);
    const about = createNode("div.about", {}, createNode("strong", {}, keyword), size, estimate);
    return [about, createNode("div.examples", {}, examples.map(renderContent))];
  }

  getVerdictBindings() {
    const openRows = () => this.cards.length && new KeywordRowGrid(this, this.page.items[this.cursor]).loadPage();
    return [
      { key: "c", name: "Keep", className: "keep", run: () => this.applyDecision(decideAs("keep")) },
      { key: "x", name: "Drop", className: "drop", run: () => this.applyDecision(decideAs("drop")) },
      { key: "enter", name: "Keep the rest", run: () => this.decideRemaining(decideAs("keep")) },
      { key: "o", name: "Open its rows", run: openRows },
    ];
  }
}
