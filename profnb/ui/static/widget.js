// Connects a Screen to the kernel. Each request has an id, and gets data and buffers or an error.
import { Screen } from "./screen.js";

const CLOSED = "The view was closed.";

// If the browser was too busy to load a widget within two seconds, anywidget drops all its messages from then on.
// They then go straight to the base model, and the state is fetched again.
async function listeningModel(model) {
  const inner = await model.widget_manager.get_model(model.get("_comm_id"));
  await inner._handle_comm_msg({ content: { data: {} } }).catch(() => {
    const base = Object.getPrototypeOf(Object.getPrototypeOf(inner));
    inner._handle_comm_msg = base._handle_comm_msg;
    inner.comm?.on_msg((message) => inner._handle_comm_msg(message));
    inner.comm?.send({ method: "request_state" }, {});
  });
  return inner;
}

export async function render({ model, el }, load) {
  Screen.load = load;
  const inner = await listeningModel(model).catch(() => {}); // other front ends have other managers
  const client = Math.random().toString(36).slice(2);
  const pending = new Map();
  let count = 0, isClosed = false;
  const send = (action, value) =>
    new Promise((resolve, reject) => {
      if (isClosed) return reject(new Error(CLOSED));
      const id = `${client}.${++count}`;
      pending.set(id, { resolve, reject });
      model.send({ id, action, value: value ?? null });
    });
  const receive = ({ id, error, data, download }, buffers = []) => {
    const request = pending.get(id);
    pending.delete(id);
    if (error) request?.reject(new Error(error));
    else request?.resolve({ data, download, buffers });
  };

  const screen = new Screen(el, send);
  const show = () => screen.show({ html: model.get("_html"), mounts: JSON.parse(model.get("_mounts") || "{}") });
  const status = () => screen.status(model.get("_status"));
  model.on("msg:custom", receive);
  model.on("change:_html", show);
  model.on("change:_mounts", show);
  model.on("change:_status", status);
  // Without a kernel, as after a restart or from saved widget state, the static form below takes over.
  const liveness = () => {
    const isDead = inner?.comm_live === false;
    screen.root.classList.toggle("pn-live", !isDead);
    screen.root.classList.toggle("pn-placeholder", isDead);
  };
  model.on("comm_live_update", liveness);
  liveness();
  show();
  status();
  return () => {
    isClosed = true;
    for (const request of pending.values()) request.reject(new Error(CLOSED));
    screen.destroy();
  };
}
