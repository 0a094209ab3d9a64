// One buffer in words: in its row, under the pointer, and in full once it is chosen.

const NAMES_SHOWN = 3;
const lifetimeText = (i) => `${formatTime(blocks.lower[i])}..${formatTime(blocks.upper[i])}`;
const exactSize = (bytes) => `${formatBytes(bytes)} (${formatCount(bytes)} bytes)`;
const placeText = (offset) => (offset === null ? "with no address" : `at offset ${formatCount(offset)}`);
const lines = (...some) => some.filter(Boolean).join("\n");

function remarkOn(i) {
  const guests = guestsOf(i);
  const rest = guests.length > NAMES_SHOWN ? ` and ${formatCount(guests.length - NAMES_SHOWN)} more` : "";
  return [
    blocks.detail[i],
    isRefused(i) && "refused, so the job never held it",
    isRepeat(i) && "made again by a repeat",
    isLoaded(i) && "loaded from the host",
    guests.length > 0 && `also ${guests.slice(0, NAMES_SHOWN).map(({ name }) => name).join(", ")}${rest}`,
  ].filter(Boolean).join("; ");
}

function describeBlock(i) {
  const maker = [["kernel", kernelOf(i)], ["operator", opOf(i)], ["module", moduleOf(i)]].filter(([, name]) => name && name !== NONE);
  return lines(
    blocks.name[i],
    `${exactSize(blocks.bytes[i])} ${placeText(blocks.offset[i])}, alive ${lifetimeText(i)}`,
    remarkOn(i),
    maker.map((pair) => pair.join(" ")).join(", "),
  );
}

// A tensor that was asked for comes before the buffer in which it lies.
function showDetails() {
  const [i, guest, details] = [view.selected, view.guest, element("details")];
  details.hidden = i < 0;
  if (i < 0) return;
  details.textContent = guest
    ? lines(guest.name, guest.detail, `${exactSize(guest.bytes)} ${placeText(guest.offset)}`, `It lies in ${describeBlock(i)}`)
    : describeBlock(i);
  if (guestsOf(i).length > 0) {
    const all = append(details, "details");
    append(all, "summary", `All ${formatCount(guestsOf(i).length + 1)} tensors in this buffer`);
    const tensors = [{ name: blocks.name[i], detail: blocks.detail[i] }, ...guestsOf(i)];
    append(all, "pre", tensors.map(({ name, detail }) => `${name}  ${detail}`).join("\n"));
  }
  if (ownerOf(i)?.stack.length) append(details, "pre", ownerOf(i).stack.join("\n"));
}
