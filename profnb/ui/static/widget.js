// Connects a Screen to the kernel. Each request has an id; the kernel says that it has started, then answers with
// data and buffers or an error.
import { hasNoKernel, hidingStaticForm, innerModel, outdatedOutputs } from "./frontend.js";
import { Screen } from "./screen.js";

const CLOSED = "The view was closed.";
const WORKING = "Working…";
const BUSY = "The kernel is busy. This view answers when the running cell ends.";
const PATIENCE_MS = 1000;

class Requests {
  client = Math.random().toString(36).slice(2);
  count = 0;
  pending = new Map();
  isClosed = false;

  // `onChange` is called when `excuse` may have changed.
  constructor(model, onChange) {
    Object.assign(this, { model, onChange });
    model.on("msg:custom", (message, buffers) => this.receive(message, buffers));
  }

  send(action, value) {
    return new Promise((resolve, reject) => {
      if (this.isClosed) return reject(new Error(CLOSED));
      const id = `${this.client}.${++this.count}`;
      const request = { resolve, reject, started: false, isLate: false };
      request.timer = setTimeout(() => {
        request.isLate = true;
        this.onChange();
      }, PATIENCE_MS);
      this.pending.set(id, request);
      this.model.send({ id, action, value: value ?? null });
    });
  }

  receive({ id, started, error, data, download }, buffers = []) {
    const request = this.pending.get(id);
    if (!request) return;
    if (started) {
      request.started = true;
    } else {
      this.pending.delete(id);
      clearTimeout(request.timer);
      if (error) request.reject(new Error(error));
      else request.resolve({ data, download, buffers });
    }
    if (request.isLate) this.onChange();
  }

  // Why an answer is taking long, if one is.
  get excuse() {
    const requests = [...this.pending.values()];
    if (!requests.some((request) => request.isLate)) return "";
    return requests.some((request) => request.started) ? WORKING : BUSY;
  }

  close() {
    this.isClosed = true;
    for (const request of this.pending.values()) {
      clearTimeout(request.timer);
      request.reject(new Error(CLOSED));
    }
  }
}

export async function render({ model, el }, load) {
  Screen.load = load;
  const inner = await innerModel(model);
  const uid = model.get("_uid");
  const requests = new Requests(model, showProgress);
  const screen = new Screen(el, (action, value) => requests.send(action, value));
  Object.assign(el.style, { width: "100%", minWidth: 0 }); // in a box, as wide as the box
  screen.root.classList.add(`pn-of-${uid}`);
  screen.root.append(Object.assign(document.createElement("style"), { textContent: hidingStaticForm(uid) }));

  function show() {
    screen.show({ html: model.get("_html"), mounts: JSON.parse(model.get("_mounts") || "{}") });
  }

  function showProgress() {
    screen.progress(model.get("_status") || requests.excuse);
  }

  // Without a kernel the static form takes over.
  function showLiveness() {
    screen.root.classList.toggle("pn-live", !hasNoKernel(inner));
    screen.root.classList.toggle("pn-placeholder", hasNoKernel(inner));
  }

  // In a reloaded tab the kernel's own updates no longer reach the output that the notebook saves.
  async function keepStaticForm() {
    if (hasNoKernel(inner) || !outdatedOutputs(inner, uid, model.get("_revision")).length) return;
    const { data: output } = await requests.send("static form").catch(() => ({}));
    if (!output) return;
    for (const replace of outdatedOutputs(inner, uid, output.metadata.profnb.revision)) replace(output);
  }

  const listeners = {
    "change:_html": show,
    "change:_mounts": show,
    "change:_status": showProgress,
    "change:_revision": keepStaticForm,
    comm_live_update: showLiveness,
  };
  for (const [event, listener] of Object.entries(listeners)) model.on(event, listener);
  for (const listener of new Set(Object.values(listeners))) listener();
  return () => {
    requests.close();
    screen.destroy();
  };
}
