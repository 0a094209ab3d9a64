// The report's data, and what follows from it.

const element = (id) => document.getElementById(id);
const report = JSON.parse(element("data").textContent);
const blocks = report.blocks;
const blockCount = blocks.name.length;
const hasGraph = blocks.op.length > 0;
const hasOwners = blocks.owner.length > 0;
const everyBlock = Array.from({ length: blockCount }, (_, index) => index);
const drawnBlocks = everyBlock.filter((i) => blocks.offset[i] !== null);
const topBytes = drawnBlocks.reduce((top, i) => Math.max(top, blocks.offset[i] + blocks.bytes[i]), 0);
const failureTimes = report.failures.map(([time]) => time);
const endTime = blocks.upper.reduce((end, time) => Math.max(end, time), Math.max(0, ...failureTimes) + 1);
const roomBytes = report.capacity === null ? null : report.capacity - (report.weights ?? 0);

// Every sum counts what the job held: no padding, and no request that was refused.
const heldBytes = hasOwners ? blocks.held : blocks.bytes;
const heldUntil = hasOwners ? blocks.held_until : blocks.upper;
const isRefused = (i) => heldBytes[i] === null;
const heldBlocks = everyBlock.filter((i) => !isRefused(i));
const repeatedSteps = new Set(report.repeats);
const isRepeat = (i) => repeatedSteps.has(blocks.producer[i]);
const loadingSteps = new Set(report.loads);
const isLoaded = (i) => loadingSteps.has(blocks.producer[i]);
const guestsOf = (i) => blocks.guests[i] ?? [];

// The live bytes from each of `times` to the next.
const curve = (() => {
  const changes = new Map();
  for (const i of heldBlocks) {
    changes.set(blocks.lower[i], (changes.get(blocks.lower[i]) ?? 0) + heldBytes[i]);
    changes.set(heldUntil[i], (changes.get(heldUntil[i]) ?? 0) - heldBytes[i]);
  }
  const times = Float64Array.from(changes.keys()).sort();
  let live = 0;
  const loads = times.map((time) => (live += changes.get(time)));
  const fullest = loads.reduce((best, load, at) => (load > loads[best] ? at : best), 0);
  return { times, loads, fullestTime: times[fullest] ?? 0, maxLoad: loads[fullest] ?? 0 };
})();

const NONE = "(none)";
const isAlive = (i, time) => blocks.lower[i] <= time && time < blocks.upper[i];
const aliveAt = (time) => heldBlocks.filter((i) => blocks.lower[i] <= time && time < heldUntil[i]);
const ownerOf = (i) => report.owners[blocks.owner[i]];
const kernelOf = (i) => report.steps[blocks.producer[i]] ?? "";
const opOf = (i) => report.labels[blocks.op[i]] || ownerOf(i)?.operator || NONE;
const moduleOf = (i) => report.labels[blocks.module[i]] || ownerOf(i)?.module || NONE;
const reservedAt = (held, time) => held.bytes[held.times.findLastIndex((since) => since <= time)] ?? 0;
const reservedColour = (rank) => `--reserved-${rank % 2}`;

function sumBy(indices, keyOf) {
  const sums = new Map();
  for (const i of indices) sums.set(keyOf(i), (sums.get(keyOf(i)) ?? 0) + heldBytes[i]);
  return [...sums].sort((a, b) => b[1] - a[1]);
}

// The operator types or owners with the most bytes get a colour each; without either, sizes do.
const PALETTE = [0x4c8ed9, 0xe8913a, 0x3fae8c, 0xd9657a, 0x9679d1, 0xc4ad3c, 0x4db6cf, 0xb5835a, 0xd287c3, 0x86ad4f];
const OTHER_COLOUR = 0x8d96a0;
const REFUSED_COLOUR = 0xcf222e;
const groupOf = hasGraph ? opOf : hasOwners ? (i) => ownerOf(i).name : null;
// Owners are ranked at the failure or the peak, as that is what a reader looks into.
const rankedGroups = groupOf ? new Set([hasOwners ? aliveAt(failureTimes[0] ?? curve.fullestTime) : [], heldBlocks].flatMap((some) => sumBy(some, groupOf).map(([name]) => name))) : [];
const groupColours = new Map([...rankedGroups].map((name, rank) => [name, PALETTE[rank] ?? OTHER_COLOUR]));
const colours = Uint32Array.from(everyBlock, (i) =>
  isRefused(i) ? REFUSED_COLOUR : groupOf ? groupColours.get(groupOf(i)) : PALETTE[Math.floor(2 * Math.log2(blocks.bytes[i] || 1)) % PALETTE.length],
);

const formatCount = (number) => number.toLocaleString("en-US");
const formatTime = (time) => (BigInt(report.origin) + BigInt(Math.floor(time))).toLocaleString("en-US");

// A tie goes to the even digit, as in the command's text.
const rounding = (digits) => new Intl.NumberFormat("en-US", { maximumFractionDigits: digits, roundingMode: "halfEven", useGrouping: false });
const [ROUGH, FINE] = [rounding(2), rounding(3)];

function formatBytes(bytes, precision = ROUGH) {
  const power = Math.min(6, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${precision.format(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power]}`;
}
