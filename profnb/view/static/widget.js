// Connects a Screen to the kernel. Each request has an id, and gets data and buffers or an error.
import { Screen } from "./screen.js";

function render({ model, el }) {
  const client = Math.random().toString(36).slice(2);
  const pending = new Map();
  let count = 0;
  const send = (action, value) =>
    new Promise((resolve, reject) => {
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
  const show = () => screen.show(JSON.parse(model.get("_page") || "{}"));
  const status = () => screen.status(model.get("_status"));
  model.on("msg:custom", receive);
  model.on("change:_page", show);
  model.on("change:_status", status);
  show();
  status();
  return () => screen.destroy();
}

export default { render };
