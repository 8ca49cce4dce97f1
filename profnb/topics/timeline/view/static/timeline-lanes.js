// Draws the lanes. A row of bars is written as one line of pixels and stretched, which costs the same for any number.
import { quantity } from "./timeline-format.js";
import { itemsOf } from "./timeline-layout.js";
import { firstWhere } from "./timeline-strips.js";

const LABELLED_PIXELS = 28;
const CHARACTER = 5.9;
const DIMMED = 70;

export class LanePainter {
  constructor(timeline) {
    this.timeline = timeline;
    this.scratch = document.createElement("canvas");
  }

  // Draws lines onto a context whose x runs from 0 to the plot's width.
  draw(context, lines) {
    const { state, width, ratio } = this.timeline;
    const pixels = Math.round(width * ratio);
    const count = lines.reduce((sum, line) => sum + line.depths.length, 0) || 1;
    if (this.image?.width !== pixels || this.image.height < count) {
      this.image = new ImageData(pixels, count);
      Object.assign(this.scratch, { width: pixels, height: count });
    }
    this.colours ??= state.look.palette.map((hex) => parseInt(hex.slice(5) + hex.slice(3, 5) + hex.slice(1, 3), 16));
    const scan = new Uint32Array(this.image.data.buffer).fill(0);
    const [tops, labels] = [[], []];
    for (const line of lines) {
      const view = this.timeline.viewOf(line.rank);
      if ("unit" in line.node) this.curve(context, line, view);
      else if (!line.rows && !line.open) this.activity(context, line.node, view, line.top + 3, line.height - 4);
      for (const [i, { key }] of (line.rows ? itemsOf(line) : []).entries()) {
        const top = line.top + 3 + line.depths[i] * state.look.row;
        const row = scan.subarray(tops.length * pixels, (tops.length + 1) * pixels);
        labels.push(...this.bars(key, view, row).map((label) => ({ ...label, y: top + state.look.row / 2 })));
        tops.push(top);
      }
    }
    this.scratch.getContext("2d").putImageData(this.image, 0, 0);
    context.imageSmoothingEnabled = false;
    tops.forEach((top, i) => context.drawImage(this.scratch, 0, i, pixels, 1, 0, top, width, state.look.row - 1));
    for (const { text, left, right, y, dimmed } of labels) {
      const room = right - left - 6;
      context.fillStyle = dimmed ? this.timeline.theme.muted : state.look.ink;
      const fits = Math.floor(room / CHARACTER);
      context.fillText(text.length > fits ? `${text.slice(0, fits - 1)}…` : text, left + 3, y, room);
    }
  }

  // Writes one row's bars into its line of pixels, and gives their labels.
  bars(key, { start, end }, scan) {
    const { strips, ratio, search } = this.timeline;
    const scale = scan.length / (end - start);
    const thin = Math.max(1, Math.round(ratio));
    if (this.longest?.length !== scan.length) this.longest = new Float32Array(scan.length);
    const longest = this.longest.fill(-1); // of the bars that reach each pixel
    const labels = new Map(); // by slice, since one slice can lie in several strips
    for (const [strip, first, last] of strips.pieces(key, start, end)) {
      const { from, to, duration, name, number, merged, fill, legend } = strip;
      const matches = search.matches(legend);
      const [offset, unit] = [(strip.start - start) * scale, strip.unit * scale];
      const [low, high] = [Math.round((first - start) * scale), Math.round((last - start) * scale)];
      for (let i = firstWhere(strip.count, (j) => offset + to[j] * unit >= low); i < strip.count; i++) {
        const left = Math.max(low, Math.floor(offset + from[i] * unit + 1e-6));
        if (left >= high) break;
        const right = Math.min(high, Math.max(left + thin, Math.floor(offset + to[i] * unit + 1e-6)));
        const dimmed = matches && !matches[name[i]];
        let alpha = dimmed ? DIMMED : 255;
        // Merged slices are paler where they leave more of the pixel empty.
        if (!matches && merged[i] > 1 && right - left <= thin) alpha = 110 + fill[i] * 0.57;
        const colour = (alpha << 24) | this.colours[legend.colours[name[i]]];
        const weight = dimmed ? 0 : duration[i] + 1;
        const gap = right - left > 4 * thin && right < high ? thin : 0;
        for (let x = left; x < right - gap; x++) {
          if (weight <= longest[x]) continue;
          scan[x] = colour;
          longest[x] = weight;
        }
        const begun = left === low && labels.get(number[i]);
        if (begun) begun.right = right / ratio;
        else if (right === high || right - left >= LABELLED_PIXELS * ratio) {
          labels.set(number[i], { text: legend.names[name[i]], left: left / ratio, right: right / ratio, dimmed });
        }
      }
    }
    return [...labels.values()].filter(({ left, right }) => right - left >= LABELLED_PIXELS);
  }

  // Columns as high as the group is busy, its layers stacked.
  activity(context, node, view, top, height, prefix = "") {
    const { width, state } = this.timeline;
    const stacked = new Float32Array(Math.ceil(width));
    for (const [colour, rows] of node.layers ?? []) {
      const busy = this.timeline.host.live
        ? this.sentActivity(`${prefix}${node.key}:${colour}`, view, stacked.length)
        : this.activityOfBars(rows, view, stacked.length);
      context.fillStyle = state.look.palette[colour];
      const sizes = busy.map((share, x) => share && Math.min(height - stacked[x], Math.max(1, Math.round(share * height))));
      for (let x = 0, end; x < sizes.length; x = end) {
        for (end = x + 1; sizes[end] === sizes[x] && stacked[end] === stacked[x]; ) end++;
        if (sizes[x]) context.fillRect(x, top + height - stacked[x] - sizes[x], end - x, sizes[x]);
        stacked.fill(stacked[x] + sizes[x], x, end);
      }
    }
  }

  sentActivity(key, { start, end }, count) {
    const [busy, step] = [new Float32Array(count), (end - start) / count];
    for (const [strip, from, to] of this.timeline.strips.pieces(key, start, end)) {
      for (let x = Math.floor((from - start) / step); x < (to - start) / step; x++) {
        const first = Math.max(0, Math.floor((start + x * step - strip.start) / strip.pixel));
        const last = Math.min(strip.count, Math.max(first + 1, Math.floor((start + (x + 1) * step - strip.start) / strip.pixel)));
        for (let i = first; i < last; i++) busy[x] += strip.busy[i] / 255 / (last - first);
      }
    }
    return busy;
  }

  // Without a kernel the page has every row's bars, and adds them up itself.
  activityOfBars(rows, { start, end }, count) {
    const [busy, scale] = [new Float32Array(count), count / (end - start)];
    for (const [track, depth] of rows) {
      for (const [strip, first, last] of this.timeline.strips.pieces(`#${track}:${depth}`, start, end)) {
        for (let i = firstWhere(strip.count, (j) => strip.start + strip.to[j] >= first); i < strip.count; i++) {
          const [from, to] = [strip.start + strip.from[i], strip.start + strip.to[i]];
          if (from > last) break;
          const filled = Math.max(to, from + (strip.merged[i] > 1 ? (strip.fill[i] / 255) * strip.pixel : 0));
          const [left, right] = [(Math.max(from, first) - start) * scale, (Math.min(filled, last) - start) * scale];
          for (let x = Math.floor(left); x < right; x++) busy[x] += Math.min(right, x + 1) - Math.max(left, x);
        }
      }
    }
    const peak = Math.max(1, ...busy);
    return busy.map((share) => share / peak);
  }

  curve(context, { node, top, height }, { start, end }) {
    const { strips, width, state, theme } = this.timeline;
    const x = (time) => ((time - start) / (end - start)) * width;
    let scale;
    context.fillStyle = state.look.palette[0];
    for (const [strip, first, last] of strips.pieces(node.key, start, end)) {
      scale = strip.scale;
      const y = (value) => top + height - 1 - ((value - scale[0]) / (scale[1] - scale[0] || 1)) * (height - 5);
      const [area, edge] = [new Path2D(), new Path2D()];
      for (let i = Math.max(0, firstWhere(strip.count, (j) => strip.start + strip.time[j] > first) - 1); i < strip.count; i++) {
        const [from, to] = [strip.start + strip.time[i], i + 1 < strip.count ? strip.start + strip.time[i + 1] : last];
        if (from > last) break;
        const [left, right] = [Math.round(x(Math.max(from, first))), Math.round(x(Math.min(to, last)))];
        const level = y(strip.last[i]);
        area.rect(left, level, right - left, y(0) - level);
        edge.rect(left, level - 0.5, right - left, 1);
        const before = i ? strip.last[i - 1] : strip.last[i];
        const [peak, dip] = [y(Math.max(strip.high[i], before)), y(Math.min(strip.low[i], before))];
        if (from >= first) edge.rect(left, peak - 0.5, 1, dip - peak + 1);
      }
      context.globalAlpha = 0.3;
      context.fill(area);
      context.globalAlpha = 1;
      context.fill(edge);
    }
    context.fillStyle = theme.muted;
    if (scale) context.fillText(`max ${quantity(scale[1], node.unit)}`, 4, top + 12);
  }
}
