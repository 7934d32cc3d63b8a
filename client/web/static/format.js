// Numbers, sizes and times as people read them.

const ESCAPE = /\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)|[ -/]*[0-~])/g;
const ERASE = /\x1b\[[012]?K/;

export const number = (value, digits = 0) => value.toLocaleString("en", { maximumFractionDigits: digits });
export const compact = (value) => value.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });
export const counted = (count, noun, plural = `${noun}s`) => `${number(count)} ${count === 1 ? noun : plural}`;
export const sentence = (text) => (text.startsWith("py") ? text : text.charAt(0).toUpperCase() + text.slice(1));

export function memory(mib) {
  if (mib >= 2 ** 20) return `${number(mib / 2 ** 20, 1)} TiB`;
  return mib >= 1024 ? `${number(mib / 1024, 1)} GiB` : `${number(mib)} MiB`;
}

export function duration(seconds) {
  const whole = Math.max(0, Math.floor(seconds));
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min`;
  if (whole < 86400) return `${Math.floor(whole / 3600)} h ${Math.floor((whole % 3600) / 60)} min`;
  return `${Math.floor(whole / 86400)} d ${Math.floor((whole % 86400) / 3600)} h`;
}

// This is more exact than `duration`, since run times are compared with each other.
export function runTime(seconds) {
  if (seconds < 120) return `${number(seconds)} s`;
  return seconds < 7200 ? `${number(seconds / 60, 1)} min` : `${number(seconds / 3600, 1)} h`;
}

// Returns what a terminal would show, without colours: a carriage return starts its line over.
export function terminalText(text) {
  const lastDrawn = (line) => line.split("\r").reduce((shown, piece) => {
    const plain = piece.replace(ESCAPE, "");
    return ERASE.test(piece) ? plain : plain + shown.slice(plain.length);
  }, "");
  return text.split("\n").map(lastDrawn).join("\n");
}

export const since = (time) => duration(Date.now() / 1000 - time);
export const ago = (time) => `${since(time)} ago`;

export function clock(time, withSeconds = false) {
  const options = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  return new Date(time * 1000).toLocaleTimeString("en", withSeconds ? { ...options, second: "2-digit" } : options);
}

export function moment(time) {
  return `${new Date(time * 1000).toLocaleDateString("en", { month: "short", day: "numeric" })}, ${clock(time, true)}`;
}
