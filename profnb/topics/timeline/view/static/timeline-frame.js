// Draws one frame: the overview, the ruler, the lanes, and over them ranges, markers, outlines and arrows.
import { duration, ticks } from "./timeline-format.js";
import { HEAD, OVERVIEW } from "./timeline-layout.js";

const MARKER_COLOUR = "#d9822b";

export function drawFrame(timeline, context) {
  const { width, height, ratio, layout, shown, theme, view } = timeline;
  context.setTransform(ratio, 0, 0, ratio, 0, 0);
  context.clearRect(0, 0, width, height);
  Object.assign(context, { font: `11px ${theme.font}`, textBaseline: "middle" });
  const { marks, base } = ticks(view.start, view.end, width);

  for (const [sticky, top, bottom] of [[false, layout.bodyTop, height], [true, HEAD, layout.bodyTop]]) {
    const lines = shown.filter((line) => line.sticky === sticky);
    if (!lines.length) continue;
    clipped(context, 0, top, width, bottom - top, () => {
      for (const line of lines) {
        if (!line.level && !line.node.pinned) fill(context, theme.wash, 0, line.top, width, line.height);
        fill(context, theme.line, 0, line.top + line.height - 1, width, 1, 0.6);
      }
      for (const { time } of marks) fill(context, theme.line, Math.round(timeline.xOf(time)), top, 1, bottom - top, 0.6);
      timeline.lanes.draw(context, lines);
    });
  }
  if (layout.top.lines.length) fill(context, theme.muted, 0, layout.bodyTop - 1, width, 1);
  drawOverview(timeline, context);
  for (const { time, label } of marks) {
    const x = Math.round(timeline.xOf(time));
    fill(context, theme.muted, x, HEAD - 9, 1, 9);
    if (x + 4 + context.measureText(label).width <= width) context.fillText(label, x + 4, HEAD - 10);
  }
  fill(context, theme.line, 0, HEAD - 1, width, 1);
  drawRange(timeline, context);
  drawMarkers(timeline, context);
  clipped(context, 0, HEAD, width, height - HEAD, () => drawLinks(timeline, context));
  const room = height - layout.bodyTop;
  if (layout.body.height > room && timeline.chrome.scrollbar.clientWidth > 10) {
    // The system shows no scrollbar, so say here that there is more.
    const size = Math.max((room * room) / layout.body.height, 20);
    fill(context, theme.muted, width - 4, layout.bodyTop + (timeline.scroll / (layout.body.height - room)) * (room - size), 4, size, 0.5);
  }
  return base;
}

function fill(context, colour, x, y, width, height, alpha = 1) {
  Object.assign(context, { fillStyle: colour, globalAlpha: alpha });
  context.fillRect(x, y, width, height);
  context.globalAlpha = 1;
}

function clipped(context, x, y, width, height, draw) {
  context.save();
  context.beginPath();
  context.rect(x, y, width, height);
  context.clip();
  draw();
  context.restore();
}

// A span's left edge and width, cut just outside the plot: a canvas cannot draw at a billion pixels.
function across(timeline, span, least = 1) {
  const [left, right] = span.map((time) => Math.min(Math.max(timeline.xOf(time), -10), timeline.width + 10));
  return [left, Math.max(right - left, least)];
}

function flag(context, text, x, colour) {
  fill(context, colour, x, OVERVIEW + 4, context.measureText(text).width + 10, 16);
  context.fillStyle = "#fff";
  context.fillText(text, x + 5, OVERVIEW + 12.5);
}

function drawOverview(timeline, context) {
  const { width, theme, view, layout, state } = timeline;
  const [start, end] = state.extent;
  if (layout.overview) timeline.lanes.activity(context, layout.overview, { start, end }, 3, OVERVIEW - 5, "overview ");
  const x = (time) => Math.min(Math.max(((time - start) / (end - start)) * width, 0), width - 3);
  const [left, size] = [x(view.start), Math.max(x(view.end) - x(view.start), 3)];
  fill(context, theme.page, 0, 0, left, OVERVIEW, 0.6);
  fill(context, theme.page, left + size, 0, width, OVERVIEW, 0.6);
  fill(context, theme.line, 0, OVERVIEW - 1, width, 1);
  for (const marker of state.markers) fill(context, marker.color || MARKER_COLOUR, x(marker.span[0]), 0, 1, OVERVIEW);
  Object.assign(context, { strokeStyle: theme.accent, lineWidth: 2 });
  context.strokeRect(left + 1, 1, size, OVERVIEW - 3);
}

function drawRange(timeline, context) {
  const { range, shown, theme, height, width, layout } = timeline;
  if (!range) return;
  const [left, size] = across(timeline, range.span);
  const linesOfTracks = (range.tracks ?? []).map((track) => layout.byTrack.get(track)?.node.key);
  const chosen = new Set([...(range.keys ?? []), ...linesOfTracks]);
  if (!chosen.size && !range.keys) fill(context, theme.accent, left, HEAD, size, height, 0.14);
  for (const line of shown.filter((line) => chosen.has(line.node.key))) {
    const top = Math.max(line.top, line.sticky ? HEAD : layout.bodyTop);
    fill(context, theme.accent, left, top, size, line.top + line.height - top, 0.2);
  }
  for (const x of [left, left + size - 1]) fill(context, theme.accent, Math.round(x), OVERVIEW, 1, height);
  if (left + size < 0 || left > width) return;
  fill(context, theme.accent, left, OVERVIEW + 11, size, 2);
  const text = duration(range.span[1] - range.span[0]);
  flag(context, text, left + size / 2 - context.measureText(text).width / 2 - 5, "#3570d4");
}

function drawMarkers(timeline, context) {
  for (const { name, color, span } of timeline.state.markers) {
    const [left, size] = across(timeline, span);
    if (left + size < 0 || left > timeline.width) continue;
    const colour = CSS.supports("color", color) ? color : MARKER_COLOUR;
    fill(context, colour, left, HEAD, size, timeline.height, 0.1);
    for (const x of [left, left + size - 1]) fill(context, colour, Math.round(x), OVERVIEW + 4, 1, timeline.height);
    flag(context, name, Math.max(Math.round(left), 0), colour);
  }
}

function drawLinks(timeline, context) {
  const { layout, scroll, theme, state, selected, hovered, flows } = timeline;
  const size = state.look.row - 1;
  const outline = (bar, colour, lineWidth) => {
    const line = bar && layout.byTrack.get(bar.track);
    if (!line) return;
    const top = layout.barTop(bar, scroll);
    if (top < layout.bodyTop - 2 && !line.sticky) return;
    const [left, length] = across(timeline, bar.span, 2);
    Object.assign(context, { strokeStyle: colour, lineWidth });
    context.strokeRect(left, top, length, size);
  };
  const arrows = ({ bars, arrows: pairs }, lineWidth) => {
    const byId = new Map(bars.map((bar) => [bar.id, bar]));
    Object.assign(context, { strokeStyle: theme.text, fillStyle: theme.text, lineWidth });
    for (const pair of pairs) {
      const [from, to] = pair.map((id) => byId.get(id));
      const [y0, y1] = [from, to].map((bar) => bar && layout.barTop(bar, scroll) + size / 2);
      if (!(Number.isFinite(y0) && Number.isFinite(y1))) continue;
      const leaves = Math.min(Math.max(to.span[0], from.span[0]), (from.span[0] + from.span[1]) / 2);
      const [x0, x1] = [leaves, to.span[0]].map((time) => Math.min(Math.max(timeline.xOf(time), -1e5), 1e5));
      arrow(context, x0, y0, x1, y1);
    }
  };
  outline(hovered, theme.muted, 1);
  context.globalAlpha = 0.5;
  if (flows) arrows(flows, 1);
  context.globalAlpha = 1;
  if (selected && selected.id === state.selected?.id) {
    for (const bar of state.linked.bars) outline(bar, theme.text, 1);
    arrows(state.linked, 1.5);
  }
  outline(state.trailBar, theme.text, 2);
  outline(selected, theme.text, 2);
}

function arrow(context, x0, y0, x1, y1) {
  const bend = Math.min(Math.max(Math.abs(x1 - x0) / 2, 24), 160);
  context.beginPath();
  context.moveTo(x0, y0);
  context.bezierCurveTo(x0 + bend / 2, y0, x1 - bend, y1, x1 - 5, y1);
  context.stroke();
  context.beginPath();
  context.arc(x0, y0, 2, 0, 2 * Math.PI);
  context.moveTo(x1, y1);
  context.lineTo(x1 - 7, y1 - 3.5);
  context.lineTo(x1 - 7, y1 + 3.5);
  context.fill();
}
