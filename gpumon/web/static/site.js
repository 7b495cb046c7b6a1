// Adds refresh, hover and zoom. The pages work without it.
"use strict";

const TIMEOUT_MS = 70000;
const LATE_MS = 15000;
const MIN_DRAG_PIXELS = 8;
const MIN_ZOOM_SECONDS = 60;
const CAUSES = {
  401: "The password of these pages has changed.",
  403: "gpumon refuses this address.",
  429: "gpumon is busy.",
  500: "gpumon could not renew this page. Its log has the cause.",
};
const main = document.querySelector("main");
const offline = document.getElementById("offline");
let timer, drag;
let needsLogin; // then each further request would make the browser ask for the password

// Refresh

function schedule() {
  clearTimeout(timer);
  if (main.dataset.refresh) timer = setTimeout(refresh, 1000 * main.dataset.refresh);
}

async function refresh() {
  if (document.hidden || needsLogin) return;
  const lateTimer = setTimeout(showOfflineWarning, LATE_MS);
  try {
    show(await fetchPage(location));
    offline.hidden = true;
  } catch (error) {
    showOfflineWarning(error.cause);
  }
  clearTimeout(lateTimer);
  schedule();
  loadPendingParts();
}

async function fetchPage({ origin, pathname, search }) {
  const address = origin + pathname + search; // fetch rejects a login
  const reply = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  if (reply.status === 429 || !page.querySelector("main.gpumon")) {
    throw new Error("no page", { cause: reply.status });
  }
  return page;
}

// The server sends a page without its slow parts. A link stands in for each of them.
async function loadPendingParts() {
  for (const link of document.querySelectorAll("a.pending")) {
    if (needsLogin) return;
    const id = link.hash.slice(1);
    link.textContent = "This part is loading.";
    try {
      const fresh = (await fetchPage(link)).getElementById(id);
      document.getElementById(id).replaceChildren(...fresh.childNodes);
    } catch (error) {
      if (error.cause === 401) showOfflineWarning(error.cause);
      link.textContent = "This part could not be loaded. Try again.";
    }
  }
}

function showOfflineWarning(status) {
  const time = document.querySelector("footer time").textContent;
  const cause = CAUSES[status] ?? "gpumon does not answer.";
  offline.textContent = `${cause} This page shows the data of ${time}. `;
  needsLogin = status === 401;
  if (needsLogin) {
    const href = location.origin + location.pathname + location.search; // without the old login
    offline.append(Object.assign(element("a", "Sign in again"), { href }));
  }
  offline.hidden = false;
}

function show(page) {
  // While the content is in use, nothing is replaced: the footer's time must match the content.
  if (isInUse(document.getElementById("content"))) return;
  for (const part of document.querySelectorAll(".live")) {
    const fresh = page.getElementById(part.id);
    if (!isInUse(part) && part.innerHTML !== fresh.innerHTML) replace(part, fresh);
  }
  document.title = page.title;
  showTicks();
  Object.assign(main.dataset, page.querySelector("main").dataset);
}

// Returns whether the visitor is typing, choosing or dragging in this part of the page.
function isInUse(part) {
  const isEdited = (input) =>
    input.value !== input.defaultValue || input.checked !== input.defaultChecked;
  return (
    Boolean(part.querySelector(":is(input, select, .plot):focus-visible")) ||
    [...part.querySelectorAll("input")].some(isEdited) ||
    [...part.querySelectorAll("option")].some((o) => o.index && o.selected && !o.defaultSelected) ||
    Boolean(drag && part.contains(drag.plot))
  );
}

// Replaces a part's content, and keeps the keyboard focus and the tables' scroll positions.
function replace(part, fresh) {
  const focusable = () => [...part.querySelectorAll("a, button, [tabindex]")];
  const tables = () => [...part.querySelectorAll(".table")];
  const focused = focusable().indexOf(document.activeElement);
  const scrolled = tables().map((table) => table.scrollLeft);
  part.replaceChildren(...fresh.childNodes);
  focusable()[focused]?.focus({ preventScroll: true });
  tables().forEach((table, number) => (table.scrollLeft = scrolled[number] ?? 0));
}

// Hover and zoom. A position on the time axis is a fraction from 0 to 1.

function fractionAt(plot, x) {
  const box = plot.getBoundingClientRect();
  return Math.min(1, Math.max(0, (x - box.left) / box.width));
}

function timeAt(plot, fraction) {
  const { start, end } = plot.closest(".charts").dataset;
  return Number(start) + fraction * (end - start);
}

function clearCursor() {
  document.querySelectorAll(".cursor, .readout").forEach((each) => each.remove());
}

function drawCursor(plot, from, to = from) {
  clearCursor();
  for (const each of plot.closest(".charts").querySelectorAll(".plot")) {
    const bar = document.createElementNS(each.namespaceURI, "rect");
    bar.setAttribute("class", from === to ? "cursor" : "cursor range");
    bar.setAttribute("x", `${100 * Math.min(from, to)}%`);
    bar.setAttribute("width", from === to ? 1 : `${100 * Math.abs(to - from)}%`);
    bar.setAttribute("height", "100%");
    each.append(bar);
  }
}

function element(name, text) {
  return Object.assign(document.createElement(name), { textContent: text });
}

// Returns a label and a text for each line or band of the plot at this position.
function readings(plot, fraction) {
  if (!plot.dataset.lines) return spanTexts(plot, fraction);
  plot.lines ??= JSON.parse(plot.dataset.lines);
  const time = timeAt(plot, fraction);
  const distance = (point) => Math.abs(point[0] - time);
  return plot.lines.map(([label, points]) => {
    const near = points.filter((p) => distance(p) <= plot.closest(".charts").dataset.reach);
    const [nearest] = near.sort((a, b) => distance(a) - distance(b));
    return [label, nearest ? `${Number(nearest[1].toFixed(1))} ${plot.dataset.unit}` : "no data"];
  });
}

function spanTexts(plot, fraction) {
  const size = (span, name) => parseFloat(span.getAttribute(name)) / 100;
  const isAtCursor = (span) =>
    size(span, "x") <= fraction && fraction <= size(span, "x") + size(span, "width");
  return [...plot.querySelectorAll(".span")]
    .filter(isAtCursor)
    .map((span) => [span.dataset.label, span.dataset.text]);
}

function showValues(plot, fraction) {
  drawCursor(plot, fraction);
  plot.fraction = fraction;
  const form = { dateStyle: "medium", timeStyle: "long", timeZone: main.dataset.zone || undefined };
  const readout = Object.assign(element("div", ""), { className: "readout", role: "status" });
  const time = new Date(1000 * timeAt(plot, fraction));
  readout.append(element("time", time.toLocaleString([], form)));
  for (const [label, text] of readings(plot, fraction)) {
    readout.append(element("span", label), element("b", text));
  }
  const charts = plot.closest(".charts");
  charts.append(readout);
  const [box, around] = [plot, charts].map((each) => each.getBoundingClientRect());
  const x = box.left - around.left + fraction * box.width;
  const left = fraction < 0.5 ? x + 12 : x - 12 - readout.offsetWidth;
  readout.style.left = `${Math.max(0, Math.min(left, around.width - readout.offsetWidth))}px`;
  readout.style.top = `${box.top - around.top}px`;
}

function zoom(plot, ...fractions) {
  const [start, end] = fractions.map((fraction) => timeAt(plot, fraction)).sort((a, b) => a - b);
  const text = (seconds) => new Date(1000 * seconds).toISOString().replace(/\.\d+/, "");
  const address = new URL(location.href);
  address.searchParams.delete("period");
  address.searchParams.set("since", text(start));
  address.searchParams.set("until", text(Math.max(end, start + MIN_ZOOM_SECONDS)));
  location.assign(address);
}

// A period is given either whole or by its ends, so typing one form empties the other.
document.addEventListener("input", ({ target }) => {
  const others = { period: ["since", "until"], since: ["period"], until: ["period"] }[target.name];
  for (const name of others ?? []) target.form.elements[name].value = "";
});

// The ticked jobs are kept in the address, so that they outlast a sort, a filter and Back.
function withTicks(parameters) {
  parameters.delete("id");
  for (const box of document.querySelectorAll("#compare :checked")) parameters.append("id", box.value);
}

function showTicks() {
  const form = document.getElementById("compare");
  if (!form?.querySelector("button")) return;
  const count = form.querySelectorAll(":checked").length;
  for (const box of form.querySelectorAll("[type=checkbox]")) {
    box.disabled = !box.checked && count >= form.dataset.most;
  }
  const hint = count < 2 ? `Tick 2 to ${form.dataset.most} jobs.` : `${count} jobs are ticked.`;
  form.querySelector("[role=status]").textContent = hint;
}

document.addEventListener("change", ({ target }) => {
  if (!target.closest("#compare")) return;
  const ticked = (href) => {
    const address = new URL(href);
    withTicks(address.searchParams);
    return address;
  };
  for (const link of main.querySelectorAll('a[href="jobs"], a[href^="jobs?"]')) {
    link.setAttribute("href", `jobs${ticked(link.href).search}`);
  }
  history.replaceState(null, "", `jobs${ticked(location.href).search}`);
  showTicks();
});

document.addEventListener("formdata", ({ target, formData }) => {
  if (target.id === "filters" && document.getElementById("compare")) withTicks(formData);
});

// The CSV file follows the fields as they are now, and counts its period from the page's time.
function updateCsvLink() {
  const link = document.getElementById("csv");
  if (!link) return;
  const fields = [...new FormData(document.getElementById("filters"))].filter(([, text]) => text);
  link.search = new URLSearchParams([...fields, ["as_of", new URL(link).searchParams.get("as_of")]]);
}
for (const kind of ["input", "click"]) document.addEventListener(kind, updateCsvLink);

document.addEventListener("pointerdown", (event) => {
  const plot = event.target.closest(".plot");
  if (!plot) return clearCursor();
  showValues(plot, fractionAt(plot, event.clientX));
  if (event.button === 0 && plot.closest(".zoomable")) drag = { plot, x: event.clientX };
});

document.addEventListener("pointermove", (event) => {
  const plot = drag?.plot ?? event.target.closest?.(".plot");
  if (!plot) return clearCursor();
  const fraction = fractionAt(plot, event.clientX);
  if (drag && Math.abs(event.clientX - drag.x) >= MIN_DRAG_PIXELS) {
    drawCursor(plot, fractionAt(plot, drag.x), fraction);
  } else {
    showValues(plot, fraction);
  }
});

document.addEventListener("pointerup", (event) => {
  if (drag && Math.abs(event.clientX - drag.x) >= MIN_DRAG_PIXELS) {
    zoom(drag.plot, fractionAt(drag.plot, drag.x), fractionAt(drag.plot, event.clientX));
  }
  drag = null;
});

document.addEventListener("pointercancel", () => (drag = null));

document.addEventListener("keydown", (event) => {
  const plot = event.target.closest?.(".plot");
  const step = { ArrowLeft: -0.01, ArrowRight: 0.01 }[event.key];
  if (plot && step) {
    event.preventDefault();
    showValues(plot, Math.min(1, Math.max(0, (plot.fraction ?? 1) + step)));
  } else if (event.key === "Escape" || event.key === "Tab") {
    drag = null;
    clearCursor();
  }
});

// Startup

document.documentElement.classList.add("has-script");
showTicks();
document.addEventListener("visibilitychange", () => main.dataset.refresh && refresh());
// After Back, a browser may show the page as it was left: with old data, and with the next filter.
addEventListener("pageshow", ({ persisted }) => {
  if (!persisted) return;
  for (const form of document.querySelectorAll("form.filters")) form.reset();
  if (main.dataset.refresh) refresh();
});
const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
const hadZone = document.cookie.split("; ").includes(`gpumon_zone=${zone}`);
document.cookie = `gpumon_zone=${zone}; max-age=31536000; samesite=lax`;
// Without the cookie, the server wrote the page in its own time zone.
if (hadZone) {
  schedule();
  loadPendingParts();
} else {
  refresh();
}
