// Asks for the state over and over, one request at a time, and shows it or a replay.

const PHASES = {
  unplaced: ["Nothing recognised", "warn"],
  waiting: ["Waiting", "dim"], validation: ["Validation", "accent"], reading: ["Live", "good"],
  tracing: ["Tracing", "good"], paused: ["Paused", "warn"], finished: ["Finished", "dim"],
};
const STATUS_MS = 500, TAIL_S = 0.4, KEPT_READINGS = 40;

let state = null;
let replay = null; // {number, share of its length, playedAt in ms or null if paused}
let drawing = false, liveImage = null;
let backdrop = {}; // the latest slice to arrive, which stays while the next is on its way

function redraw() {
  if (drawing || !state) return;
  drawing = true;
  requestAnimationFrame(() => {
    drawing = false;
    const chosen = Object.fromEntries([...$("layers").querySelectorAll("input")].map((box) => [box.name, box.checked]));
    const entry = entries.get(replay?.number ?? state.n_readings), layers = replay ? replayed(entry) : live(state.scene);
    $("layers").lastElementChild.hidden = !layers.mask;
    paint($("stage"), { ...layers, ...chosen, mask: chosen.mask && layers.mask, tilted: state.scene.unplaced_s != null });
    fill($("note"), layers.problem);
    showResult(entry, state.blind, Boolean(replay));
  });
}

function showTitle(phase, shown) {
  pill($("phase"), ...phase);
  fill($("title"), shown.image_id ? imageName(shown) : "The whole screen",
    shown.reader_id && el("span", "dim", `read by ${shown.reader_id}`));
  fill($("unplaced"), shown.unplaced_s != null && `Not placed: ${fixed(shown.unplaced_s, shown.phase ? 0 : 1, " s")}`);
}

function live(scene) {
  showTitle(PHASES[scene.phase], scene);
  const layers = { size: scene.size_px, fixations: scene.fixations, gaze: state.ended ? [] : scene.gaze, target: scene.target };
  if (!scene.image_id) return { ...layers, problem: scene.phase === "waiting" && "No image is on the reader's screen." };
  // One image is on its way at a time, or scrolling through a stack would queue every slice.
  if (liveImage?.holder.value || liveImage?.holder.problem) backdrop = liveImage;
  if (!liveImage || backdrop === liveImage) liveImage = { id: scene.image_id, holder: imageOf(scene) };
  const { value: image, problem } = [liveImage, backdrop].find(({ id, holder }) =>
    id === scene.image_id && (holder.value || holder.problem))?.holder ?? {};
  const last = entries.get(state.n_readings);
  const isLast = scene.phase === "finished" && last && imageName(last.row) === imageName(scene);
  return { ...layers, image, problem, mask: isLast && layersOf(last).mask };
}

function replayed(entry) {
  showTitle(["Replay", "accent"], entry.row);
  const { fixations = [], trail = [], ...layers } = layersOf(entry);
  // A slice was on screen for only a part of its stack's reading.
  const [start, end] = entry.row.slice != null && trail.length > 1
    ? [trail[0][2], trail.at(-1)[2]] : [entry.row.start_s, entry.row.end_s];
  const length = Math.max(end - start, 0.001);
  if (replay.playedAt) {
    replay.share = Math.min(1, replay.share + (performance.now() - replay.playedAt) / 1000 / length);
    replay.playedAt = replay.share < 1 ? performance.now() : null;
    redraw();
  }
  $("seek").value = replay.share;
  fill($("play"), replay.playedAt ? "Pause" : "Play");
  fill($("clock"), `${fixed(replay.share * length, 1)} / ${fixed(length, 1, " s")}`);
  if (replay.share === 1) return { ...layers, fixations };
  const now = start + replay.share * length;
  return {
    ...layers,
    fixations: fixations.filter(([, , t]) => t <= now).map(([x, y, t, duration]) => [x, y, t, Math.min(duration, now - t)]),
    gaze: trail.filter(([, , t]) => t <= now && t > now - TAIL_S),
  };
}

function choose(number) {
  replay = number ? { number, share: 0, playedAt: performance.now() } : null;
  $("player").hidden = !replay;
  document.body.classList.toggle("replaying", Boolean(replay));
  showList(state, number, choose);
  if (replay) $("view").scrollIntoView({ block: "nearest" });
  redraw();
}

/** The latest page is fetched at each change, and all that is listed if blinding has changed. */
async function loadReadings(fresh) {
  const renew = fresh.blind !== state?.blind, found = [];
  const oldest = Math.max(0, fresh.n_readings - listed);
  for (let last = fresh.n_readings; last > oldest; last -= PAGE)
    if (renew || last === fresh.n_readings || !entries.has(Math.max(last - PAGE, oldest) + 1))
      found.push(...(await (await ask("/readings", { last })).json()));
  if (renew) entries.clear();
  for (const entry of found) entries.set(entry.number, entry);
  // A simulated session is over in seconds. What is fetched now can still be replayed afterwards.
  found.slice(0, fresh.origin === "simulated" ? KEPT_READINGS - 5 : 1).forEach(layersOf);
}

async function follow() {
  let version = null, statusAt = -Infinity;
  while (!state?.ended) {
    try {
      const fresh = await (await ask("/state", {}, { signal: AbortSignal.timeout(5000) })).json();
      const changed = version !== `${fresh.version} ${fresh.blind} ${listed}`;
      if (changed) await loadReadings(fresh);
      [state, version] = [fresh, `${fresh.version} ${fresh.blind} ${listed}`];
      if (changed) entries.has(replay?.number) || !replay ? showList(state, replay?.number, choose) : choose(null);
      showHeader(state);
      showAlarms(Object.values(state.alarms));
      if (performance.now() > statusAt + STATUS_MS) {
        statusAt = performance.now();
        showQuality(state);
        showNodes(state);
      }
      redraw();
    } catch (error) {
      console.warn(error);
      pill($("link"), "No connection", "bad");
      document.body.classList.add("over");
      showAlarms(["No connection to the engine, so this page is not live. Check the engine and any SSH tunnel."]);
      await new Promise((wake) => setTimeout(wake, 1000));
    }
  }
}

$("back").onclick = () => choose(null);
$("play").onclick = () => {
  Object.assign(replay, { share: replay.share % 1, playedAt: replay.playedAt ? null : performance.now() });
  redraw();
};
$("seek").oninput = () => {
  Object.assign(replay, { share: $("seek").valueAsNumber, playedAt: null });
  redraw();
};
$("older").onclick = () => (listed += PAGE);
$("reveal").onclick = () => (revealed = !revealed);
$("reveal-all").onclick = () => {
  if (confirm("The reader may be able to see the terminal. Show labels there, and on every page, until the session ends?"))
    ask("/reveal", {}, { method: "POST" });
};
$("layers").oninput = window.onresize = redraw;
window.onkeydown = (event) => event.key === "Escape" && replay && choose(null);
follow();
