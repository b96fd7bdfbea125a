// Numbers and times, for people.

const NUMBERS = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DATE = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

function count(number) {
  return NUMBERS.format(number);
}

function plural(number, thing) {
  return `${count(number)} ${thing}${number === 1 ? "" : "s"}`;
}

function percent(fraction) {
  return `${count(100 * fraction)}%`;
}

function memory(mib) {
  if (mib >= 1 << 20) return `${count(mib / (1 << 20))} TiB`;
  return mib >= 1024 ? `${count(mib / 1024)} GiB` : `${count(mib)} MiB`;
}

function amounts({ memory: mib, vcores, named }) {
  const others = Object.entries(named).map(([name, amount]) => `${count(amount)} ${name}`);
  return mib ? [memory(mib), plural(vcores, "vcore"), ...others].join(" · ") : "–";
}

function duration(millis) {
  if (millis < 1000) return `${Math.max(0, Math.round(millis))} ms`;
  if (millis < 60_000) return `${+(millis / 1000).toFixed(2)} s`;
  const units = [["d", 86_400_000], ["h", 3_600_000], ["min", 60_000], ["s", 1000]];
  const [[large, size], [small, part]] = units.slice(units.findIndex(([, unit]) => millis >= unit));
  const rest = Math.floor((millis % size) / part);
  return `${Math.floor(millis / size)} ${large}${rest ? ` ${rest} ${small}` : ""}`;
}

function moment(millis) {
  const isToday = new Date(millis).toDateString() === new Date().toDateString();
  return `${isToday ? "" : `${DATE.format(millis)}, `}${CLOCK.format(millis)}`;
}

/** Round times from `first` to `last`, at most about `most` of them. */
function ticks(first, last, most) {
  const seconds = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30];
  const minutes = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720];
  const steps = [...seconds.map((step) => step * 1000), ...minutes.map((step) => step * 60_000)];
  const least = (last - first) / Math.max(most, 1);
  const step = steps.find((size) => size >= least) ?? Math.ceil(least / 86_400_000) * 86_400_000;
  const start = Math.ceil(first / step);
  return Array.from({ length: Math.floor(last / step) - start + 1 }, (_, index) => (start + index) * step);
}
