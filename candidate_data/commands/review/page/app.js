import { createNode, formatCount, getById } from "./dom.js";
import { KeywordGrid, RowGrid } from "./labels.js";
import { PairView } from "./pairs.js";
import { fetchJson, saveVerdicts } from "./server.js";

const KEY_LABELS = { " ": "Space", enter: "Enter", escape: "Esc", arrowleft: "←", arrowright: "→" };
const renderKey = (key) => createNode("kbd", {}, KEY_LABELS[key] ?? key.toUpperCase());
const createRowTab = (name, title, emptyMessage) => (app) => new RowGrid(app, { name }, title, emptyMessage);
const TABS = {
  pairs: ["Overlaps", (app) => new PairView(app)],
  labels: ["Suspect labels", createRowTab("labels", "Most suspect first", "No suspect labels. `candidate-data audit` looks for them.")],
  keywords: ["Keywords", (app) => new KeywordGrid(app)],
  selected: ["Selected", createRowTab("selected", "Most worth labelling first", "Nothing is selected. Run `candidate-data select --budget N`.")],
  sample: ["Random sample", createRowTab("sample", "Review in order, for an unbiased noise rate", "No row has a label yet.")],
};

class App {
  undoStack = [];
  bindings = [];

  async loadDataset() {
    this.dataset = await fetchJson("dataset");
    getById("dataset").textContent = this.dataset.name;
    const names = Object.keys(TABS);
    const requested = location.hash.slice(1);
    await this.openTab(names.includes(requested) ? requested : (names.find((name) => this.dataset.sizes[name]) ?? names[0]));
  }

  // One action at a time. A key pressed meanwhile is dropped, not queued: it would otherwise
  // record a verdict for an item that is not yet displayed.
  async runAction(action) {
    if (this.busy) return;
    this.setBusy(true);
    if (getById("notice").classList.contains("failed")) this.showNotice("");
    try {
      await action();
    } catch (error) {
      this.showNotice(error.message, true);
    } finally {
      this.setBusy(false);
    }
  }

  setBusy(busy) {
    this.busy = busy;
    getById("view").ariaBusy = String(busy);
  }

  showNotice(message, failed = false) {
    getById("notice").textContent = message;
    getById("notice").classList.toggle("failed", failed);
  }

  async openTab(name, view = TABS[name][1](this), position) {
    await view.loadPage(position);
    this.tab = name;
    history.replaceState(null, "", `#${name}`);
    const renderTab = ([tab, [title]], index) => {
      const onclick = () => this.runAction(() => this.openTab(tab));
      const size = createNode("small", {}, formatCount(this.dataset.sizes[tab]));
      return createNode("button", { ariaCurrent: String(tab === name), title: `Key ${index + 1}`, onclick }, title, size);
    };
    getById("tabs").replaceChildren(...Object.entries(TABS).map(renderTab));
  }

  // Replaces the view after its images are decoded, to avoid flicker and layout shift.
  async showView(view, nodes) {
    const images = nodes.flatMap((node) => [...node.querySelectorAll("img")]);
    const loads = await Promise.allSettled(images.map((image) => image.decode()));
    getById("view").replaceChildren(...nodes);
    this.view = view;
    const { reviewed, total } = view.page;
    Object.assign(getById("progress"), { max: total || 1, value: reviewed });
    const prefix = total && reviewed === total ? "All" : `${formatCount(reviewed)} of`;
    getById("reviewed").textContent = `${prefix} ${formatCount(total)} reviewed`;
    this.bindKeys(view.getBindings());
    if (loads.some((load) => load.status === "rejected")) this.showNotice("An image could not be loaded. Reload the page.", true);
  }

  bindKeys(viewBindings) {
    const tabBindings = Object.keys(TABS).map((name, index) => ({ key: String(index + 1), run: () => this.openTab(name) }));
    this.bindings = [...viewBindings, { key: "z", name: "Undo", run: () => this.undoLastAction() }, ...tabBindings];
    const renderButton = ({ key, name, className = "", run }) =>
      createNode("button", { className, onclick: (event) => this.runAction(() => run(event)) }, renderKey(key), name);
    getById("keys").replaceChildren(...this.bindings.filter((binding) => binding.name).map(renderButton));
  }

  handleKey(event) {
    const key = event.key.toLowerCase();
    const isBrowserShortcut = event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z");
    const activatesControl = [" ", "enter"].includes(key) && event.target.matches("button, a");
    const binding = this.bindings.find((candidate) => candidate.key === key);
    if (!binding || isBrowserShortcut || activatesControl || getById("picker").open) return;
    event.preventDefault();
    if (binding.repeats || !event.repeat) this.runAction(() => binding.run(event));
  }

  async recordVerdicts(verdicts) {
    const { undo } = await saveVerdicts(verdicts).catch((error) => {
      throw new Error(`Not saved. ${error.message}`);
    });
    this.undoStack.push({ undo, tab: this.tab, view: this.view, position: this.view.position });
    this.showNotice(verdicts.length === 1 ? `Saved: ${verdicts[0].decision}` : `Saved ${formatCount(verdicts.length)} verdicts`);
  }

  async undoLastAction() {
    const last = this.undoStack.at(-1);
    if (!last) return this.showNotice("Nothing to undo");
    await saveVerdicts(last.undo);
    this.undoStack.pop();
    await this.openTab(last.tab, last.view, last.position);
    this.showNotice("Undone");
  }

  async uploadVerdicts(file) {
    const { loaded, superseded, unmatched } = await fetchJson("verdicts.csv", { method: "POST", body: file });
    await this.view.loadPage(this.view.position);
    const supersededNote = superseded ? `; ${formatCount(superseded)} older ones were skipped` : "";
    const unmatchedNote = unmatched ? `; ${formatCount(unmatched)} name nothing in this dataset` : "";
    this.showNotice(`Loaded ${formatCount(loaded)} new verdicts from ${file.name}${supersededNote}${unmatchedNote}`);
  }
}

const app = new App();
document.addEventListener("keydown", (event) => app.handleKey(event));
// A clicked button must not keep the focus, or Space and Enter would press it again.
document.addEventListener("mousedown", (event) => event.target.closest("button, a") && event.preventDefault());
getById("upload").onclick = () => getById("file").click();
getById("file").onchange = ({ target }) => app.runAction(() => app.uploadVerdicts(target.files[0])).then(() => (target.value = ""));
app.runAction(() => app.loadDataset());
