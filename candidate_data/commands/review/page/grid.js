import { clamp, createNode, formatCount, renderBadge, renderEmptyState } from "./dom.js";
import { readQueue } from "./server.js";

// A page of cards with a cursor and a selection. A subclass defines `renderCard(item)`,
// `renderHeading()`, `getVerdictBindings()`, `pageSize`, `layout` and `emptyMessage`.
export class Grid {
  selected = new Set();
  cursor = 0;

  constructor(app, queue) {
    Object.assign(this, { app, queue });
  }

  get position() {
    return { queue: this.queue, offset: this.page.offset, cursor: this.cursor };
  }

  async loadPage(position = {}) {
    const queue = position.queue ?? this.queue;
    this.page = await readQueue(queue, position.offset ?? 0, this.pageSize, position.offset === undefined);
    this.queue = queue;
    this.cursor = clamp(position.cursor ?? 0, 0, this.page.items.length - 1);
    this.selected.clear();
    this.cards = this.page.items.map((item, index) => this.wrapCard(item, index));
    const grid = createNode(`div.grid.${this.layout}`, { role: "listbox", ariaMultiSelectable: "true" }, this.cards);
    await this.app.showView(this, [this.renderHeading(), this.cards.length ? grid : renderEmptyState(this.emptyMessage)]);
    this.updateHighlights();
  }

  wrapCard(item, index) {
    const onclick = (event) => this.toggleSelection(index, event.shiftKey);
    const card = createNode("div.card", { role: "option", onclick }, this.renderCard(item), renderBadge(item.decision, item.value));
    card.dataset.decision = item.decision ?? "";
    return card;
  }

  renderRange() {
    const { offset, items, total } = this.page;
    const text = `${formatCount(offset + 1)}–${formatCount(offset + items.length)} of ${formatCount(total)}`;
    return total ? createNode("span.position", {}, text) : null;
  }

  getBindings() {
    const countColumns = () => this.cards.filter((card) => card.offsetTop === this.cards[0].offsetTop).length;
    const createMove = (step) => (event) => this.moveCursor(step(), event.shiftKey);
    return [
      ...this.getVerdictBindings(),
      { key: " ", name: "Select", run: () => this.toggleSelection(this.cursor) },
      { key: "a", name: "All", run: () => this.selectAll() },
      { key: "p", name: "Previous", run: () => this.turnPage(-1) },
      { key: "n", name: "Next", run: () => this.turnPage(1) },
      { key: "arrowleft", repeats: true, run: createMove(() => -1) },
      { key: "arrowright", repeats: true, run: createMove(() => 1) },
      { key: "arrowup", repeats: true, run: createMove(() => -countColumns()) },
      { key: "arrowdown", repeats: true, run: createMove(countColumns) },
    ];
  }

  toggleSelection(index, extend = false) {
    if (!this.cards.length) return;
    if (extend) this.selectRange(this.cursor, index);
    else if (!this.selected.delete(index)) this.selected.add(index);
    this.cursor = index;
    this.updateHighlights();
  }

  moveCursor(step, extend) {
    const index = clamp(this.cursor + step, 0, this.cards.length - 1);
    if (extend) return this.toggleSelection(index, true);
    this.cursor = index;
    this.updateHighlights();
  }

  selectRange(from, to) {
    for (let index = Math.min(from, to); index <= Math.max(from, to); index++) this.selected.add(index);
  }

  selectAll() {
    if (this.selected.size === this.cards.length) this.selected.clear();
    else this.selectRange(0, this.cards.length - 1);
    this.updateHighlights();
  }

  updateHighlights() {
    this.cards.forEach((card, index) => {
      card.ariaSelected = String(this.selected.has(index));
      card.classList.toggle("cursor", index === this.cursor);
    });
    this.cards[this.cursor]?.scrollIntoView({ block: "nearest" });
  }

  async turnPage(pages) {
    const offset = this.page.offset + pages * this.pageSize;
    if (offset < this.page.total) await this.loadPage({ offset: Math.max(0, offset) });
  }

  // Applies to the selection, or to the card under the cursor. `getOutcome(item)` returns the
  // decision and value, or null for an item that this key cannot apply to.
  async applyDecision(getOutcome) {
    const isTarget = (_, index) => (this.selected.size ? this.selected.has(index) : index === this.cursor);
    if (!(await this.saveOutcomes(this.page.items.filter(isTarget), getOutcome))) return;
    await this.loadPage({ ...this.position, cursor: this.cursor + (this.selected.size ? 0 : 1) });
  }

  async decideRemaining(getOutcome) {
    if (this.selected.size) return this.app.showNotice("Give the selected cards their verdict first.");
    await this.saveOutcomes(this.page.items.filter((item) => !item.decision), getOutcome);
    const next = this.page.offset + this.pageSize;
    await this.loadPage(next < this.page.total ? { offset: next } : this.position);
  }

  async saveOutcomes(items, getOutcome) {
    const verdicts = items.filter(getOutcome).map((item) => ({ ...item.key, ...getOutcome(item) }));
    if (verdicts.length) await this.app.recordVerdicts(verdicts);
    const skipped = items.length - verdicts.length;
    if (skipped) this.app.showNotice(`${formatCount(verdicts.length)} saved; that key does not apply to ${formatCount(skipped)}.`);
    return verdicts.length > 0;
  }
}

export const decideAs = (decision, value) => () => ({ decision, value });
