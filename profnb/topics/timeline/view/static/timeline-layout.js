// The tree of lanes (see view/tree.py) folded into lines, each with its place on the screen.

export const OVERVIEW = 26;
export const HEAD = 50;

export function* lanesIn(node) {
  if ("track" in node) yield node;
  for (const child of node.children ?? []) yield* lanesIn(child);
}

export class Layout {
  byKey = new Map();
  byTrack = new Map(); // its own line, or that of the closed group that holds it

  // Pinned lanes stick to the top, within half of the picture's height: they lose rows, and then scroll like others.
  constructor({ ranks, pinned }, expanded, look, mostHeight) {
    Object.assign(this, { expanded, look });
    const room = (mostHeight - HEAD) / 2;
    const heightOf = (nodes, mostRows) => nodes.reduce((sum, node) => sum + this.sized(node, mostRows).height, 0);
    const sticky = [...pinned];
    while (sticky.length > 1 && heightOf(sticky, 1) > room) sticky.pop();
    let mostRows = Math.ceil(room / look.row);
    while (mostRows > 1 && heightOf(sticky, mostRows) > room) mostRows--;
    this.body = this.fold([...pinned.slice(sticky.length), ...ranks], false, Infinity);
    this.top = this.fold(sticky, true, mostRows);
    this.overview = ranks.find((node) => node.layers?.length || node.glance);
  }

  sized(node, mostRows) {
    const { row, pad, counter, group } = this.look;
    const open = this.expanded[node.key] ?? node.open ?? false;
    if (!("track" in node)) return { open, rows: 0, height: group };
    if ("unit" in node) return { open, rows: 0, height: counter };
    const rows = open ? Math.min(node.rows, mostRows) : 1;
    return { open, rows, height: rows * row + pad };
  }

  fold(nodes, sticky, mostRows) {
    const folded = { lines: [], height: 0 };
    const add = (node, level, rank) => {
      const line = { node, level, rank, sticky, y: folded.height, ...this.sized(node, mostRows) };
      folded.lines.push(line);
      folded.height += line.height;
      this.byKey.set(node.key, line);
      if ("track" in node || !line.open) {
        for (const lane of lanesIn(node)) this.byTrack.set(lane.track, line);
        return;
      }
      for (const child of node.children) add(child, level + 1, rank);
      if (node.needs?.length) add({ key: `${node.key}…`, label: "Reading…", waiting: true }, level + 1, rank);
    };
    for (const node of nodes) add(node, 0, node.rank);
    return folded;
  }

  // Where the lines that scroll begin.
  get bodyTop() {
    return HEAD + this.top.height;
  }

  // The height at which nothing would scroll.
  get wholeHeight() {
    return this.bodyTop + this.body.height;
  }

  // The top of a line on the screen.
  topOf(line, scroll) {
    return line.sticky ? HEAD + line.y : this.bodyTop + line.y - scroll;
  }

  // The lines on a screen of this height, sticky ones last, each with its `top` and the `depths` that show.
  visible(scroll, height) {
    const shown = this.body.lines.filter((line) => line.y + line.height > scroll && this.topOf(line, scroll) < height);
    return [...shown, ...this.top.lines].map((line) => {
      const top = this.topOf(line, scroll);
      const covered = line.sticky ? 0 : this.bodyTop - top - 3;
      const first = Math.max(0, Math.floor(covered / this.look.row));
      const end = Math.min(line.rows, Math.ceil((height - top) / this.look.row));
      return { ...line, top, depths: Array.from({ length: Math.max(0, end - first) }, (_, i) => first + i) };
    });
  }

  // The top of a slice's bar; that of its line if the bar is folded away. Undefined if its lane is not shown.
  barTop({ track, depth }, scroll) {
    const line = this.byTrack.get(track);
    return line && this.topOf(line, scroll) + 3 + (depth < line.rows ? depth * this.look.row : 0);
  }
}

// What a line draws. `items_of` in view/strips.py uses the same keys.
export function itemsOf({ node, open, depths }) {
  if ("unit" in node) return [{ key: node.key, curve: node.track }];
  if ("track" in node) return depths.map((depth) => ({ key: `${node.key}:${depth}`, bars: [node.track, depth] }));
  return open ? [] : (node.layers ?? []).map(([colour, rows]) => ({ key: `${node.key}:${colour}`, activity: rows }));
}

// What must be read before a line is complete.
export function wantedBy({ node, open, rank }) {
  const kinds = open ? [...(node.needs ?? []), ...(node.extras ?? [])] : [node.glance];
  return kinds.filter(Boolean).map((kind) => [rank, kind]);
}
