// Draws a plotly figure in the page's colours. plotly.js comes from the kernel once per page, never from the network.

function loadPlotly(host) {
  // The view that asked may be closed before its answer comes.
  if (window.profnbPlotly) return window.profnbPlotly.catch((error) => (host.send ? loadPlotly(host) : Promise.reject(error)));
  return (window.profnbPlotly = host.send("plotly").then(
    ({ buffers }) => {
      const module = { exports: {} };
      new Function("module", "exports", "define", new TextDecoder().decode(buffers[0]))(module, module.exports);
      return module.exports;
    },
    (error) => {
      delete window.profnbPlotly;
      throw error;
    },
  ));
}

const CONFIG = { displaylogo: false, modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]], typesetMath: false };

// Charts draw one at a time, each after a paint, so that no table or click waits for more than one. Those on screen go first.
const waiting = new Map();

function enqueue(element, draw) {
  const isIdle = !waiting.size;
  waiting.set(element, draw);
  if (isIdle) afterPaint(drawNext);
}

const afterPaint = (work) => requestAnimationFrame(() => setTimeout(work));

function drawNext() {
  const distance = (element) => {
    const { top, bottom } = element.getBoundingClientRect();
    return Math.max(top - innerHeight, -bottom, 0);
  };
  const element = [...waiting.keys()].reduce((best, other) => (distance(other) < distance(best) ? other : best));
  const draw = waiting.get(element);
  waiting.delete(element);
  if (waiting.size) afterPaint(drawNext);
  draw();
}

export async function mount(element, host) {
  const Plotly = await loadPlotly(host);
  let figure, listening;

  async function draw() {
    if (!figure) return;
    if (!element.clientWidth) {
      // JupyterLab hides the page between two frames when its theme changes. Only a fresh observation notices the end.
      resized.unobserve(element);
      return resized.observe(element);
    }
    const { data, layout } = structuredClone(figure);
    const { color, backgroundColor } = getComputedStyle(element.closest(".pn"));
    layout.font = { ...layout.font, color };
    layout.modebar = { bgcolor: backgroundColor, color: "#8a93a1", activecolor: color };
    element.querySelector(":scope > img")?.remove();
    await Plotly.react(element, data, { ...layout, width: element.clientWidth }, CONFIG);
    if (host.live && !listening) {
      listening = true;
      element.on("plotly_click", ({ points: [point] }) => {
        const { x, y, id, customdata, curveNumber: curve, pointNumber: index } = point;
        host.act({ x, y, id, customdata, curve, index });
      });
    }
  }
  const redraw = () => enqueue(element, draw);
  const resized = new ResizeObserver(([{ contentRect }]) => contentRect.width && redraw());
  const themed = new MutationObserver(redraw);
  resized.observe(element);
  themed.observe(document.body, { attributeFilter: ["data-jp-theme-name"] });
  // A theme's style sheet may arrive after its name. A transition in base.css reports when the colour has really changed.
  element.ontransitionend = (event) => event.target === element && redraw();

  return {
    update(data) {
      figure = data;
      redraw();
    },
    destroy() {
      figure = null;
      resized.disconnect();
      themed.disconnect();
      element.ontransitionend = null;
      Plotly.purge(element);
    },
  };
}
