
// Follows the views' own script in an exported page, and brings each saved view to life, from the top down.
const { Screen } = await load("screen.js");
Screen.load = load;
window.profnbPlotly = Promise.resolve(window.Plotly);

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
  await new Promise((resolve) => setTimeout(resolve));
}
document.body.dataset.ready = "true";
