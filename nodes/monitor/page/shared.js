// The server joins this folder's scripts into one module, in the order of SCRIPTS in site.py.

const $ = (id) => document.getElementById(id);
const token = new URLSearchParams(location.search).get("token");
let revealed = false; // on this page alone; a reload hides the labels again

/** Children that are strings become text, never markup. Empty ones are left out. */
function el(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children.filter(Boolean));
  return element;
}

/** Leaves equal content alone, so that selected text stays selected and alarms are read out once. */
function fill(element, ...children) {
  const fresh = el(element.tagName, "", ...children);
  if (fresh.innerHTML !== element.innerHTML) element.replaceChildren(...fresh.childNodes);
}

function pill(element, text, tone) {
  element.className = `pill ${tone}`;
  fill(element, text);
}

const figure = (name, text, tone = "") => el("div", "", el("dt", "", name), el("dd", tone, text));
const fixed = (value, digits, unit = "") => (value == null ? "–" : value.toFixed(digits) + unit);
const percent = (share) => fixed(share == null ? null : 100 * share, 0, "%");
const imageName = (shown) => shown.image_id + (shown.slice == null ? "" : ` · slice ${shown.slice}`);

async function ask(path, query = {}, options = {}) {
  const given = Object.entries({ ...query, token, reveal: +revealed }).filter(([, value]) => value != null);
  const response = await fetch(`${path}?${new URLSearchParams(given)}`, options);
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/** Holders of {value} or {problem}, which fill as `load` finishes. The latest outlive the session. */
function cache(size, load) {
  const kept = new Map();
  return (...keys) => {
    const key = JSON.stringify(keys);
    let holder = kept.get(key);
    if (!holder || holder.retryAt < Date.now()) {
      holder = { problem: holder?.problem };
      holder.loaded = load(...keys).then(
        (value) => Object.assign(holder, { value, problem: null }),
        (error) => {
          holder.problem = error instanceof TypeError ? "The engine is no longer there to send this." : error.message;
          holder.retryAt = Date.now() + 5000;
        },
      ).then(redraw);
    }
    kept.delete(key);
    kept.set(key, holder);
    if (kept.size > size) kept.delete(kept.keys().next().value);
    return holder;
  };
}
