// Numbers as the timeline shows them. Times are nanoseconds from the profile's origin.

const TIMES = [["s", 1e9], ["ms", 1e6], ["µs", 1e3], ["ns", 1]];
const SIZES = [["TiB", 2 ** 40], ["GiB", 2 ** 30], ["MiB", 2 ** 20], ["KiB", 2 ** 10], ["B", 1]];
const RATES = [["TB/s", 1e12], ["GB/s", 1e9], ["MB/s", 1e6], ["kB/s", 1e3], ["B/s", 1]];
const formats = [];

const unitFor = (value, units = TIMES) => units.find(([, size]) => Math.abs(value) >= size) ?? units.at(-1);

export function number(value, decimals = 0) {
  formats[decimals] ??= new Intl.NumberFormat("en", { minimumFractionDigits: decimals, maximumFractionDigits: decimals });
  return formats[decimals].format(value);
}

function scaled(value, units) {
  const [name, size] = unitFor(value, units);
  return `${number(value / size, size > 1 ? 2 : 0)} ${name}`;
}

export const duration = (ns) => scaled(ns, TIMES);

export function quantity(value, unit) {
  const units = { B: SIZES, "B/s": RATES, ns: TIMES }[unit];
  return units ? scaled(value, units) : `${number(value, Number.isInteger(value) ? 0 : 2)} ${unit}`;
}

// A time with the digits that tell multiples of `step` apart.
function precise(time, step, largest = time) {
  const [name, size] = unitFor(largest);
  return `${number(time / size, Math.max(0, Math.ceil(Math.log10(size / step) - 1e-9)))} ${name}`;
}

// Ticks at round times. Far from the origin they count from a `base`, so that their labels stay short.
export function ticks(start, end, width) {
  const least = Math.max(1, ((end - start) * 96) / width);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * [1, 2, 5, 10].find((factor) => power * factor >= least);
  const round = 1000 ** Math.ceil(Math.log10(Math.max(end - start, 10)) / 3);
  const base = start > 1000 * step ? Math.floor(start / round) * round : 0;
  const largest = Math.max(Math.abs(start - base), Math.abs(end - base));
  const marks = [];
  for (let time = Math.ceil(start / step) * step || 0; time <= end; time += step) {
    marks.push({ time, label: (base ? "+" : "") + precise(time - base, step, largest) });
  }
  return { marks, base: base ? precise(base, round) : "" };
}
