// A widget has one script and no URL, so each module in SOURCES becomes a blob that the others import.
const urls = {};
const url = (name) =>
  (urls[name] ??= URL.createObjectURL(
    new Blob([SOURCES[name].replace(/from "\.\/([\w.-]+)"/g, (_, other) => `from "${url(other)}"`)], {
      type: "text/javascript",
    }),
  ));
const load = (name) => import(url(name));

// Nothing is awaited up here: anywidget gives a module only two seconds to load.
export default { render: async (context) => (await load("widget.js")).render(context, load) };
