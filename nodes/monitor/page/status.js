// Alarms, data quality and the nodes' health.

const ORIGINS = { simulated: "SIMULATED DATA", mouse: "MOUSE, NOT GAZE", file: "REPLAYED FILE" };
const VALIDITY_POINTS = 120; // half a second each
const validity = [];

const milliseconds = (seconds) => (seconds == null ? "–" : fixed(1000 * seconds, seconds < 0.01 ? 2 : 0));

function showAlarms(texts) {
  fill($("alarms"), ...texts.map((text) => el("p", "", text)));
  document.title = texts.length ? `⚠ ${texts[0]}` : "Gaze monitor";
}

function showHeader(state) {
  const running = state.health.length ? ["Recording", "good dot"] : ["Not recording yet: see the terminal", "warn"];
  pill($("link"), ...(state.ended ? ["Session ended", "dim"] : running));
  fill($("session"), state.session_id);
  fill($("origin"), ORIGINS[state.origin]);
  $("origin").hidden = !ORIGINS[state.origin];
  $("blinding").hidden = !state.session_blind || state.ended;
  pill($("blind-text"), ...(state.blind ? ["Blind: labels are hidden", "accent"] : ["Labels are showing", "warn"]));
  fill($("reveal"), state.blind ? "Reveal on this page" : "Hide again");
  $("reveal-all").hidden = state.blind;
  document.body.classList.toggle("over", state.ended);
}

function showQuality({ stream, alarms, accuracy_deg, scene, health }) {
  const tone = (...kinds) => (Object.keys(alarms).some((key) => kinds.some((kind) => key.startsWith(kind))) ? "bad" : "");
  const lag_s = stream && Math.max(stream.lag_s, 0) + Math.max(0, ...health.map((one) => one.lag_s));
  fill($("tracker"), stream?.name);
  fill($("quality"),
    figure("Rate", fixed(stream?.rate_hz, 0, " Hz"), tone("tracker lost")),
    figure("Valid", percent(stream?.valid_share), tone("tracker lost", "poor validity")),
    figure("Lag", fixed(lag_s && 1000 * lag_s, 0, " ms"), tone("lag", "late gaze")),
    figure(scene.corrected ? "Offset, corrected since" : "Offset at last check", fixed(accuracy_deg, 2, "°"), tone("drift")));

  if (stream) validity.push(stream.valid_share);
  if (validity.length > VALIDITY_POINTS) validity.shift();
  const [pen, width, height] = prepare($("validity")), step = width / VALIDITY_POINTS;
  validity.forEach((share, i) => {
    pen.fillStyle = share >= 0.7 ? "#3aa570" : share >= 0.3 ? "#f5c04a" : "#ff7070";
    const left = Math.floor(width - (validity.length - i) * step);
    pen.fillRect(left, height, Math.ceil(step), -Math.max(share * height, 3));
  });
}

function showNodes({ nodes, health, alarms, warnings }) {
  const rows = [];
  for (const process of new Set(Object.values(nodes))) {
    const own = health.find((one) => one.process === process), late = `lag in ${process}` in alarms;
    const waits = el("td", "", own && el("span", late ? "bad" : "", `input waits ${fixed(1000 * own.lag_s, 0, " ms")}`));
    rows.push(el("tr", "process", el("td", "", process), Object.assign(waits, { colSpan: 2 })));
    for (const name of Object.keys(nodes).filter((name) => nodes[name] === process)) {
      const stopped = health.length > 0 && !own?.nodes.includes(name), [median, worst] = own?.latency_s[name] ?? [];
      const tone = stopped ? (alarms.crash ? "bad" : "dim") : late ? "warn" : own ? "good" : "dim";
      rows.push(el("tr", "", el("td", "", el("span", `dot ${tone}`), name),
        el("td", stopped ? tone : "", stopped ? "stopped" : milliseconds(median)), el("td", "", milliseconds(worst))));
    }
  }
  fill($("nodes"), ...rows);
  fill($("warnings"), ...warnings.toReversed().map((text) => el("li", "", text)));
  $("log").hidden = !warnings.length;
}
