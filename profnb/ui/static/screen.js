// Shows the HTML that Python wrote, reports clicks and typing, and runs the modules mounted in it.
//
// A module exports mount(element, host), which returns {update(data), destroy()}.
// host.request(value) calls the block's Python callback and resolves to {data, buffers}; host.live says if there is one.
import { morph } from "./morph.js";

const TYPING_PAUSE_MS = 120;
const PROGRESS_MS = 80;
const SLOW_MS = 400;
const SETTLING_MS = 1500;

export class Screen {
  constructor(parent, send) {
    this.send = send;
    this.mounted = new Map();
    this.waiting = 0;
    this.root = Object.assign(document.createElement("div"), { className: send ? "pn pn-live" : "pn" });
    this.root.innerHTML = `<div class="pn-status" role="status"></div><div class="pn-group"></div>`;
    [this.statusLine, this.body] = this.root.children;
    this.root.tabIndex = -1; // JupyterLab's shortcuts work only while something in the notebook has the focus
    parent.append(this.root);
    this.root.addEventListener("keydown", (event) => this.routeKey(event));
    for (const type of ["click", "change", "input", "keydown", "focusout"]) {
      this.root.addEventListener(type, (event) => this.handle(event));
    }
  }

  show({ html = "", mounts = {} }) {
    if (html !== this.html) {
      const template = Object.assign(document.createElement("template"), { innerHTML: (this.html = html) });
      const hadFocus = this.root.contains(document.activeElement);
      morph(this.body, template.content);
      if (hadFocus && (document.activeElement.disabled || !this.root.contains(document.activeElement))) {
        this.root.focus({ preventScroll: true });
      }
      this.followSpotlights();
    }
    for (const [key, entry] of this.mounted) {
      if (!this.body.contains(entry.element) || entry.element.dataset.mount !== key) this.unmount(key);
    }
    for (const element of this.body.querySelectorAll("[data-mount]")) {
      this.update(element, mounts[element.dataset.mount]);
    }
  }

  // A spotlight that is new scrolls into view, if the user is at this view: not after a change made from Python.
  followSpotlights() {
    const elements = [...this.body.querySelectorAll("[data-spotlight]")];
    const fresh = elements.findLast((element) => !this.spotlights?.has(element.dataset.spotlight));
    this.spotlights = new Set(elements.map((element) => element.dataset.spotlight));
    if (!fresh || !(this.waiting || this.root.contains(document.activeElement))) return;
    // It may grow while its modules draw.
    const growing = new ResizeObserver(() => fresh.scrollIntoView({ block: "nearest" }));
    growing.observe(fresh);
    setTimeout(() => growing.disconnect(), SETTLING_MS);
    addEventListener("wheel", () => growing.disconnect(), { once: true, capture: true, passive: true });
  }

  update(element, { module, data, action }) {
    const key = element.dataset.mount;
    if (!this.mounted.has(key)) {
      const live = Boolean(this.send && action);
      const host = { live, request: (value) => this.send(action, value), send: this.send, act: (v) => this.act(action, v) };
      this.mounted.set(key, { element, instance: Screen.load(module).then((m) => m.mount(element, host)) });
    }
    const entry = this.mounted.get(key);
    const text = JSON.stringify(data);
    if (text === entry.text) return;
    entry.text = text;
    entry.instance.then((instance) => instance.update(data)).catch((error) => this.fail(error));
  }

  unmount(key) {
    this.mounted.get(key).instance.then((instance) => instance.destroy?.(), () => {}); // `update` has shown the error
    this.mounted.delete(key);
  }

  destroy() {
    for (const key of this.mounted.keys()) this.unmount(key);
    this.root.remove();
  }

  // An error stays until the next action, and progress until it is replaced.
  fail(error) {
    this.error = error?.message;
    this.progress(this.progressText);
  }

  progress(text = "") {
    this.progressText = text;
    this.statusLine.replaceChildren();
    if (this.error || text) this.statusLine.append(Object.assign(document.createElement("span"), { textContent: this.error || text }));
    this.statusLine.classList.toggle("error", Boolean(this.error));
  }

  // A control keeps the keys that it uses. All others, such as Ctrl+S and Shift+Enter, are the notebook's.
  routeKey(event) {
    const { target, key } = event;
    const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
    if (key === "Enter" && (hasModifier || event.shiftKey)) {
      // JupyterLab runs no cell from a text box, and a button would take the key as a click.
      if (!target.closest("[data-mount]")) this.root.focus({ preventScroll: true });
    } else if (!hasModifier && key !== "Escape") {
      const takesTyping = target.matches("select, textarea, input:not([type=checkbox])");
      if (takesTyping || key === "Enter" || key === " ") event.stopPropagation();
    }
  }

  handle(event) {
    const target = event.target.closest?.("[data-action], [data-sortable]");
    if (!target || event.target.closest("[data-mount]")) return;
    const { action, value } = target.dataset;
    if (target.matches("input, select")) {
      if (event.type === "input") Object.assign(target, { edited: true, entered: null });
      if (!isCommitted(event, target)) return;
      const apply = async () => {
        const sent = target.type === "checkbox" ? target.checked : target.value;
        await this.act(action, sent);
        if (target.type === "checkbox" || target.value === sent) target.edited = false;
      };
      clearTimeout(target.timer);
      if (target.type === "text") target.entered = target.value;
      if (target.type === "search" && this.waiting) target.timer = setTimeout(apply, TYPING_PAUSE_MS);
      else apply();
    } else if (event.type === "click" || (isPlainEnter(event) && !target.matches("button"))) {
      if (target.matches("tr") && !getSelection().isCollapsed && target.contains(getSelection().anchorNode)) return;
      if (action) this.act(action, value);
      else sortRows(target);
    }
  }

  async act(action, value) {
    this.fail(null);
    this.root.setAttribute("aria-busy", ++this.waiting > 0);
    // By a timer: a delayed CSS transition would have the browser paint the whole view anew at every click.
    const timers = [
      setTimeout(() => this.statusLine.toggleAttribute("data-waiting", true), PROGRESS_MS),
      setTimeout(() => this.root.classList.add("pn-slow"), SLOW_MS),
    ];
    try {
      const { download, buffers } = await this.send(action, value);
      if (download) save(download, buffers[0]);
    } catch (error) {
      this.fail(error);
    } finally {
      this.root.setAttribute("aria-busy", --this.waiting > 0);
      timers.forEach(clearTimeout);
      if (!this.waiting) {
        this.statusLine.removeAttribute("data-waiting");
        this.root.classList.remove("pn-slow");
      }
    }
  }
}

function isPlainEnter({ key, isComposing, shiftKey, ctrlKey, metaKey, altKey }) {
  return key === "Enter" && !(isComposing || shiftKey || ctrlKey || metaKey || altKey);
}

// Enter always applies a text box. Leaving it, or picking a suggestion, applies what has not been entered yet.
function isCommitted(event, input) {
  const { type } = event;
  if (input.type !== "text") return type === (input.type === "search" ? "input" : "change");
  const isLeft = type === "change" || type === "focusout";
  return isPlainEnter(event) || (isLeft && input.edited && input.entered !== input.value);
}

function save(name, content) {
  const link = Object.assign(document.createElement("a"), { download: name, href: URL.createObjectURL(new Blob([content])) });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

// Without a kernel, rows sort by the order that Python gave each cell. Empty cells go last.
function sortRows(header) {
  const sorted = header.getAttribute("aria-sort");
  const ascending = sorted ? sorted === "descending" : !header.matches(".num");
  for (const other of header.parentElement.children) {
    other.removeAttribute("aria-sort");
    other.querySelector("i")?.remove();
  }
  header.setAttribute("aria-sort", ascending ? "ascending" : "descending");
  header.append(Object.assign(document.createElement("i"), { textContent: ascending ? "\u00a0▲" : "\u00a0▼" }));
  const order = (row) => (ascending ? 1 : -1) * row.cells[header.cellIndex].dataset.order || Number.MAX_VALUE;
  const body = header.closest("table").tBodies[0];
  body.append(...[...body.rows].sort((a, b) => order(a) - order(b)));
}
