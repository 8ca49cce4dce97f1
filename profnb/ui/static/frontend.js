// All that relies on the inside of anywidget, ipywidgets and JupyterLab. `ui/widget.py` is the same for the kernel.
// Other front ends have other insides: there these do nothing, and the view works without them.

// The ipywidgets model behind anywidget's.
// If the browser was too busy to load a widget within two seconds, anywidget drops all its messages from then on.
// They then go straight to the base model, and the state is fetched again.
export async function innerModel(model) {
  try {
    const inner = await model.widget_manager.get_model(model.get("_comm_id"));
    await inner._handle_comm_msg({ content: { data: {} } }).catch(() => {
      const base = Object.getPrototypeOf(Object.getPrototypeOf(inner));
      inner._handle_comm_msg = base._handle_comm_msg;
      inner.comm?.on_msg((message) => inner._handle_comm_msg(message));
      inner.comm?.send({ method: "request_state" }, {});
    });
    return inner;
  } catch {
    return undefined;
  }
}

// As after a restart, or from saved widget state.
export const hasNoKernel = (inner) => inner?.comm_live === false;

// The notebook's outputs that hold an older static form of the view, each as a function that replaces it.
export function outdatedOutputs(inner, uid, revision) {
  const found = [];
  for (const { outputs } of inner?.widget_manager.context?.model?.cells ?? []) {
    for (let index = 0; index < (outputs?.length ?? 0); index++) {
      const stamp = outputs.get(index).metadata.profnb;
      if (stamp?.view === uid && stamp.revision < revision) {
        found.push((output) => outputs.set(index, { output_type: "display_data", ...output }));
      }
    }
  }
  return found;
}

// A style that hides a view's static form while the view is live. The same notebook may be open twice in JupyterLab.
export function hidingStaticForm(uid) {
  const [live, still] = [`.pn-live.pn-of-${uid}`, `.pn-static.pn-of-${uid}`];
  return `.jp-OutputArea:has(${live}) .jp-OutputArea-child:has(${still}):not(:has(.pn-live)),
    body:not([data-jp-theme-name]):has(${live}) ${still} { display: none; }`;
}
