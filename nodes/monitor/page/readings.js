// The session's history, and the result of one reading. An entry is {number, row, rows by topic}.

const LABELS = ["normal", "abnormal"];
const FEATURES = [
  ["Dwell", (row) => fixed(row.time_spent_s, 1, " s")],
  ["Fixations", (row) => fixed(row.n_fixations, 0)],
  ["Mean fixation", (row) => fixed(row.duration_mean_s, 2, " s")],
  ["Longest patch", (row) => fixed(row.max_patch_s, 2, " s")],
  ["Unique patches", (row) => fixed(row.unique_patches, 0)],
  ["Diffusivity", (row) => fixed(row.diffusivity, 2)],
  ["Valid gaze", (row) => percent(row.valid_share)],
  ["Precision (RMS)", (row) => fixed(row.rms_s2s_deg, 2, "°")],
  ["Off screen", (row) => percent(row.off_screen_share)],
];
const PAGE = 100;

const entries = new Map(); // by number
let listed = PAGE; // how many of the latest the list holds

const flagsOf = (row) => row.flags.join(", ").replaceAll("_", " ");

function labelOf(row, blind) {
  if (blind) return ["hidden", "dim"];
  return row.weak_label == null ? ["withheld", "dim"] : [LABELS[row.weak_label], LABELS[row.weak_label]];
}

/** What `paint` needs of a finished reading, and whatever keeps it from being whole. */
function layersOf({ number, row, rows }) {
  const image = imageOf(row), replay = replays(number);
  const mask = rows.mask?.area_px ? masks(number).value : null;
  const problem = replay.problem ?? image.problem;
  return { size: [row.width_px, row.height_px], image: image.value, mask, problem, ...replay.value };
}

function showList(state, selected, choose) {
  for (const number of entries.keys())
    if (number <= state.n_readings - listed && number !== selected) entries.delete(number);
  const superseded = new Set([...entries.values()].flatMap(({ row }) => row.supersedes ?? []));
  // Buttons stay in place, or a reading that closes would swallow a click and take the focus.
  for (const button of [...$("list").children]) if (!entries.has(button.number)) button.remove();
  let next = $("list").firstChild;
  for (const { number, row } of [...entries.values()].sort((a, b) => b.number - a.number)) {
    const button = next?.number === number ? next : $("list").insertBefore(el("button", ""), next);
    const [text, tone] = superseded.has(row.reading_id) ? ["superseded", "dim"]
      : row.flags.length ? ["flagged", "warn"] : labelOf(row, state.blind);
    Object.assign(button, { number, title: imageName(row), ariaCurrent: number === selected, onclick: () => choose(number) });
    fill(button, el("span", "dim", `${number}`), el("span", "clip", imageName(row)),
      el("span", "dim", fixed(row.time_spent_s, 1, " s")), el("span", `pill ${tone}`, text));
    next = button.nextSibling;
  }
  fill($("count"), state.n_cases > 0 && `${state.n_cases}`);
  $("history").querySelector(".empty").hidden = entries.size > 0;
  $("older").hidden = state.n_readings <= listed;
}

function gauge(row, tone) {
  const bar = el("i", ""), threshold = el("b", "");
  bar.style.width = percent(row.p_abnormal);
  threshold.style.left = percent(row.label_threshold);
  return Object.assign(el("div", `gauge ${tone}`, bar, threshold), { title: "The mark is the threshold" });
}

function showResult(entry, blind, replaying) {
  $("result").querySelector(".empty").hidden = Boolean(entry);
  $("result-body").hidden = !entry;
  if (!entry) return;
  const { number, row, rows: { mask, prediction } } = entry, [label, tone] = labelOf(row, blind);
  fill($("result-title"), replaying ? `Reading ${number}` : "Last reading", el("span", "dim", imageName(row)));
  const fact = (name, text) => el("p", "", el("span", "dim", `${name} `), text);
  fill($("verdict"),
    el("span", "dim small", "Weak label"),
    el("strong", tone, label),
    blind ? el("p", "dim", "So are the probability and the mask.") : row.abstain_reason && fact("Reason", row.abstain_reason),
    row.p_abnormal != null && gauge(row, tone),
    row.p_abnormal != null && fact("p(abnormal)", fixed(row.p_abnormal, 2)),
    row.reader_label != null && fact("Reader said", LABELS[row.reader_label]),
    prediction?.probability != null && fact("Image model", fixed(prediction.probability, 2)),
    mask && fact("Mask", mask.problem?.replace("_", " ") ??
      (mask.area_px ? `${fixed((100 * mask.area_px) / row.width_px / row.height_px, 1, "%")} of the image` : "empty")),
    row.flags.length > 0 && el("p", "warn", `Flags: ${flagsOf(row)}`));
  fill($("features"), ...FEATURES.map(([name, text]) => figure(name, text(row))));
  paint($("thumbnail"), { ...layersOf(entry), heat: true });
}
