
// Follows the views' own script in an exported page, and brings each saved view to life, from the top down.
const { Screen } = await load("screen.js");
Screen.load = load;

// plotly.js takes longer than all the rest. It runs last, as a file of its own, which the browser compiles on the side.
let resolve, reject;
window.profnbPlotly = new Promise((...settlers) => ([resolve, reject] = settlers));
function startPlotly(source) {
  const src = URL.createObjectURL(new Blob([source.textContent], { type: "text/javascript;charset=utf-8" }));
  const onerror = () => reject(new Error("plotly.js could not be started."));
  document.head.append(Object.assign(document.createElement("script"), { src, onload: () => resolve(window.Plotly), onerror }));
  source.remove();
}

// Charts and the timeline take their colours anew when this attribute changes, as it does in JupyterLab.
const dark = matchMedia("(prefers-color-scheme: dark)");
const applyTheme = () => (document.body.dataset.jpThemeName = dark.matches ? "JupyterLab Dark" : "JupyterLab Light");
dark.addEventListener("change", applyTheme);
applyTheme();

for (const holder of document.querySelectorAll(".pn-saved")) {
  const [still, data] = holder.children;
  const html = still.firstChild.innerHTML;
  holder.replaceChildren();
  new Screen(holder).show({ html, mounts: JSON.parse(data.textContent) });
  await new Promise((next) => setTimeout(next));
}
document.querySelectorAll("#plotly-source").forEach(startPlotly);
document.body.dataset.ready = "true";
