// The strips that Python sent (see view/strips.py), kept by key.

const ARRAYS = { uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, float32: Float32Array, float64: Float64Array };
const KEPT = 600;

export const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);

export function unpack({ strips, types, names, colours }, buffers) {
  const columns = Object.fromEntries(
    Object.entries(types).map(([name, type], i) => {
      const { buffer = buffers[i], byteOffset = 0, byteLength } = buffers[i];
      return [name, { at: 0, values: new ARRAYS[type](buffer.slice(byteOffset, byteOffset + byteLength)) }];
    }),
  );
  const legend = { names, colours };
  return strips.map((head) => {
    const strip = { ...head, legend };
    for (const name of head.columns) {
      const column = columns[name];
      strip[name] = column.values.subarray(column.at, (column.at += head.count));
    }
    return strip;
  });
}

export async function unpackSheet(sheet) {
  const inflate = (text) => {
    const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
    return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
  };
  return unpack(sheet, await Promise.all(sheet.buffers.map(inflate)));
}

// The first index from which `holds` is true.
export function firstWhere(count, holds) {
  let low = 0;
  while (low < count) {
    const middle = (low + count) >> 1;
    if (holds(middle)) count = middle;
    else low = middle + 1;
  }
  return low;
}

export class Strips {
  byKey = new Map(); // the widest seen, to fill in while zooming out, then the newest

  add(strip) {
    const widest = this.byKey.get(strip.key)?.[0];
    const isWider = widest && widest.end - widest.start > strip.end - strip.start;
    this.byKey.delete(strip.key);
    this.byKey.set(strip.key, isWider ? [widest, strip] : [strip]);
  }

  trim() {
    for (const key of this.byKey.keys()) if (this.byKey.size > KEPT) this.byKey.delete(key);
  }

  // Whether a strip shows all of a window in full detail.
  has(key, start, end, width) {
    const pixel = Math.max(1, (end - start) / width);
    return this.byKey.get(key)?.some((strip) => strip.start <= start && strip.end >= end && strip.pixel <= pixel);
  }

  // [strip, from, to] for each stretch of a window that some strip covers, in order, from the finest that does.
  pieces(key, start, end) {
    const strips = this.byKey.get(key) ?? [];
    const [wide, fine] = [strips[0], strips.at(-1)];
    if (!fine) return [];
    const pieces = [[fine, fine.start, fine.end]];
    if (wide !== fine) {
      pieces.unshift([wide, wide.start, Math.min(fine.start, wide.end)]);
      pieces.push([wide, Math.max(fine.end, wide.start), wide.end]);
    }
    return pieces
      .map(([strip, from, to]) => [strip, Math.max(from, start), Math.min(to, end)])
      .filter(([, from, to]) => to > from);
  }

  // The bar nearest to a time, within `reach`; of several there, the longest.
  barAt(key, time, reach) {
    let best;
    for (const [strip] of this.pieces(key, time - reach, time + reach)) {
      const at = (value) => strip.start + value * strip.unit;
      for (let i = firstWhere(strip.count, (j) => at(strip.to[j]) >= time - reach); i < strip.count; i++) {
        const span = [at(strip.from[i]), at(strip.to[i])];
        if (span[0] > time + reach) break;
        const drawnEnd = Math.max(span[1], span[0] + reach / 3);
        const distance = Math.max(span[0] - time, time - drawnEnd, 0);
        const [duration, merged, number] = [strip.duration[i], strip.merged[i], strip.number[i]];
        if (!best || distance < best.distance || (distance === best.distance && duration > best.duration)) {
          best = { distance, span, duration, merged, number, name: strip.legend.names[strip.name[i]], pixel: strip.pixel };
        }
      }
    }
    return best;
  }

  valueAt(key, time) {
    const [strip] = this.pieces(key, time, time + 1)[0] ?? [];
    const i = strip ? firstWhere(strip.count, (j) => strip.start + strip.time[j] > time) - 1 : -1;
    return i < 0 ? undefined : { low: strip.low[i], high: strip.high[i], last: strip.last[i] };
  }
}
