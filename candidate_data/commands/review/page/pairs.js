import { clamp, createImage, createNode, formatCount, renderBadge, renderChips, renderContent, renderEmptyState } from "./dom.js";
import { decideAs, Grid } from "./grid.js";
import { readQueue } from "./server.js";

const PREFETCH_COUNT = 6;
const FILTERS = { flagged: "All flagged", suspect: "Suspects only", clear: "Below the threshold" };
const RANKINGS = { l2: "By l2", ssim: "By SSIM" };
const DECISIONS = { d: "duplicate", f: "different", s: "unsure" };

function createDecisionBindings(applyDecision) {
  return Object.entries(DECISIONS).map(([key, decision]) => ({
    key,
    name: decision[0].toUpperCase() + decision.slice(1),
    className: decision,
    run: () => applyDecision(decision),
  }));
}

function renderTextDiff(text, other) {
  const foldCase = (word) => word.toLowerCase();
  const shared = new Set(other.split(/\s+/).map(foldCase));
  const markWord = (word) => (!word.trim() || shared.has(foldCase(word)) ? word : createNode("mark", {}, word));
  return createNode("p.text", {}, text.split(/(\s+)/).map(markWord));
}

function renderPanel(title, row, ...children) {
  const details = [row.label, row.name].filter(Boolean).join(" · ");
  const caption = createNode("figcaption", {}, createNode("strong", {}, title), createNode("span", { title: details }, details));
  return createNode("figure", {}, createNode("div.stage", {}, children), caption);
}

export class PairView {
  flicker = false;

  constructor(app) {
    Object.assign(this, { app, queue: { name: "pairs", of: "flagged" } });
  }

  get position() {
    return { queue: this.queue, offset: this.page.offset };
  }

  get pair() {
    return this.page.items[0];
  }

  async loadPage(position = {}, seek = position.offset === undefined) {
    const queue = position.queue ?? this.queue;
    this.page = await readQueue(queue, position.offset ?? 0, PREFETCH_COUNT, seek);
    this.queue = queue;
    const selectFilter = (of) => this.app.runAction(() => this.loadPage({ queue: { name: "pairs", of } }));
    const { identical, checked } = this.app.dataset;
    const note = identical > 0 && createNode("span.aside", {}, `Exact copies, left out without review: ${formatCount(identical)}`);
    const filters = renderChips(FILTERS, queue.of, selectFilter);
    const heading = createNode("div.heading", {}, filters, note, this.pair && this.renderPosition());
    const emptyMessage = checked ? "No pairs to review here." : "Not checked yet. Run `candidate-data dedup --test SOURCE`.";
    const body = this.pair ? [this.renderPanels(), this.renderScores()] : [renderEmptyState(emptyMessage)];
    await this.app.showView(this, [heading, ...body]);
    this.preloaded = this.page.items
      .flatMap((pair) => [pair.test.image, pair.row.image, this.flicker && pair.aligned])
      .filter(Boolean)
      .map(createImage);
  }

  renderPosition() {
    return createNode("span.position", {}, `Pair ${formatCount(this.page.offset + 1)} of ${formatCount(this.page.total)}`);
  }

  renderPanels() {
    const { test, row, aligned } = this.pair;
    const renderSide = (one, other) => (one.image ? renderContent(one) : renderTextDiff(one.text, other.text));
    const panels = [renderPanel("Test", test, renderSide(test, row)), renderPanel("Candidate", row, renderSide(row, test))];
    if (this.flicker) {
      const layers = [createImage(test.image), createNode("div.flicker", {}, createImage(aligned))];
      panels.splice(1, 0, renderPanel("Aligned", { name: "what differs flickers" }, ...layers));
    }
    return createNode("div.pair", {}, panels);
  }

  renderScores() {
    const { scores, status, decision } = this.pair;
    const renderScore = ([name, value]) => createNode("span", {}, `${name} `, createNode("strong", {}, value.toFixed(3)));
    const detectorStatus = createNode("span", {}, "detector ", createNode("strong", {}, status));
    return createNode("div.scores", {}, detectorStatus, Object.entries(scores).map(renderScore), renderBadge(decision));
  }

  getBindings() {
    if (!this.pair) return [];
    const imageBindings = [
      { key: " ", name: "Flicker", run: () => this.toggleFlicker() },
      { key: "g", name: "Top 100", run: () => new NearestGrid(this).loadPage({ offset: 0 }) },
    ];
    return [
      ...createDecisionBindings((decision) => this.applyDecision(decision)),
      ...(this.pair.aligned ? imageBindings : []),
      { key: "arrowleft", name: "Back", repeats: true, run: () => this.skipPairs(-1) },
      { key: "arrowright", name: "Skip", repeats: true, run: () => this.skipPairs(1) },
    ];
  }

  toggleFlicker() {
    this.flicker = !this.flicker;
    return this.loadPage(this.position);
  }

  skipPairs(count) {
    return this.loadPage({ offset: clamp(this.page.offset + count, 0, this.page.total - 1) });
  }

  async applyDecision(decision) {
    await this.app.recordVerdicts([{ ...this.pair.key, decision }]);
    await this.loadPage(this.position, true);
  }
}

class NearestGrid extends Grid {
  pageSize = 100;
  layout = "nearest";
  emptyMessage = "The dataset has no images.";

  constructor(pairs) {
    super(pairs.app, { name: "nearest", of: pairs.pair.key.other, by: "l2" });
    Object.assign(this, { pairs, returnPosition: pairs.position, test: pairs.pair.test });
  }

  rankBy(by) {
    return this.loadPage({ queue: { ...this.queue, by }, offset: 0 });
  }

  renderHeading() {
    const title = createNode("h2", {}, `NearestGrid to test image ${this.test.name}`);
    const rankings = renderChips(RANKINGS, this.queue.by, (by) => this.app.runAction(() => this.rankBy(by)));
    return createNode("div.heading.pinned", {}, createImage(this.test.image), title, rankings, this.renderRange());
  }

  renderCard({ row, measure }) {
    return [renderContent(row), createNode("div.caption", { title: `${row.label ?? ""} ${row.name}` }, measure.toFixed(2))];
  }

  getVerdictBindings() {
    const returnToPair = () => this.pairs.loadPage(this.returnPosition);
    return [
      ...createDecisionBindings((decision) => this.applyDecision(decideAs(decision))),
      { key: "m", name: "l2 / SSIM", run: () => this.rankBy(this.queue.by === "l2" ? "ssim" : "l2") },
      { key: "g", name: "Back to the pair", run: returnToPair },
      { key: "escape", run: returnToPair },
    ];
  }
}
