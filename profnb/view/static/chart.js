// Draws a plotly figure in the page's colours. plotly.js comes from the kernel once per page, never from the network.

function loadPlotly(host) {
  return (window.profnbPlotly ??= host.send("plotly").then(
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

export async function mount(element, host) {
  const Plotly = await loadPlotly(host);
  let figure, listening, frame;

  async function draw() {
    if (!figure || !element.clientWidth) return;
    const { data, layout } = structuredClone(figure);
    const { color, backgroundColor } = getComputedStyle(element.closest(".pn"));
    layout.font = { ...layout.font, color };
    layout.modebar = { bgcolor: backgroundColor, color: "#8a93a1", activecolor: color };
    await Plotly.react(element, data, { ...layout, width: element.clientWidth }, CONFIG);
    if (host.live && !listening) {
      listening = true;
      element.on("plotly_click", ({ points: [point] }) => {
        const { x, y, id, customdata, curveNumber: curve, pointNumber: index } = point;
        host.act({ x, y, id, customdata, curve, index });
      });
    }
  }
  // After the next paint, so that a table beside the chart never waits for it.
  const redraw = () => {
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(() => setTimeout(draw));
  };
  const resized = new ResizeObserver(redraw);
  const themed = new MutationObserver(redraw);
  resized.observe(element);
  themed.observe(document.body, { attributeFilter: ["data-jp-theme-name"] });

  return {
    update(data) {
      figure = data;
      redraw();
    },
    destroy() {
      figure = null;
      resized.disconnect();
      themed.disconnect();
      Plotly.purge(element);
    },
  };
}
