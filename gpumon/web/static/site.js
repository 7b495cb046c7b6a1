// Renews the pages and helps with their forms. The pages work without it.
"use strict";

const TIMEOUT_MS = 70000;
const LATE_MS = 15000;
const CONTROLS = "a, button, input, select, summary, [tabindex]";
const CAUSES = {
  401: "The password of these pages has changed.",
  403: "gpumon refuses this address.",
  429: "gpumon is busy.",
  500: "gpumon could not renew this page. Its log has the cause.",
};
const main = document.querySelector("main");
const offline = document.getElementById("offline");
let timer;
let needsLogin; // then no further request is sent

function element(name, text) {
  return Object.assign(document.createElement(name), { textContent: text });
}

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
  const headers = { "X-Requested-With": "fetch" };
  const reply = await fetch(address, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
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
      replace(document.getElementById(id), fresh);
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
    Boolean(part.querySelector(".cursor.range"))
  );
}

// Replaces a part's content. The keyboard focus, open details and scroll positions stay.
function replace(part, fresh) {
  const all = (selector) => [...part.querySelectorAll(selector)];
  const findFocused = part.contains(document.activeElement) && finder(part, document.activeElement);
  const opened = all("details").map((details) => details.open);
  const scrolled = all(".table").map((table) => table.scrollLeft);
  part.replaceChildren(...fresh.childNodes);
  all("details").forEach((details, number) => (details.open = opened[number] ?? details.open));
  all(".table").forEach((table, number) => (table.scrollLeft = scrolled[number] ?? 0));
  if (findFocused) findFocused()?.focus({ preventScroll: true });
}

// Returns a function that finds a control again in the renewed part, where it may have moved.
// It looks for the same address and text, then for the same text, and then for the same position.
function finder(part, control) {
  const sameText = (each) => each.localName === control.localName && each.textContent === control.textContent;
  const same = (each) => sameText(each) && each.href === control.href;
  const sameKind = (each) => each.localName === control.localName;
  const matching = (test) => [...part.querySelectorAll(CONTROLS)].filter(test);
  const places = [same, sameText, sameKind].map((test) => [test, matching(test).indexOf(control)]);
  return () =>
    places.map(([test, place]) => matching(test)[place]).find(Boolean) ?? matching(Boolean).at(-1);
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
  if (target.matches("#filters") && document.getElementById("compare")) withTicks(formData);
});

// A download follows the fields as they are now, and counts its period from the page's time.
function updateDownloads() {
  for (const link of document.querySelectorAll("#csv, #xlsx")) {
    const fields = [...new FormData(document.getElementById("filters"))].filter(([, text]) => text);
    link.search = new URLSearchParams([...fields, ["as_of", new URL(link).searchParams.get("as_of")]]);
  }
}
for (const kind of ["input", "click"]) document.addEventListener(kind, updateDownloads);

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
