// On Azure the page is opened with a function key in ?code=, which every later request must carry.
const code = new URLSearchParams(location.search).get("code");
const stale = document.getElementById("stale");
const PAUSES = { live: 1500, calm: 5000 };
const SLOW = 4000, HUNG = 30000;
// What a person has set or been told is theirs, and no update takes it away.
const KEPT = new Set(["checked", "aria-disabled"]);
let updated = new Date(), released = Promise.resolve();

function keyed(address) {
  const url = new URL(address, location.href);
  if (code) url.searchParams.set("code", code);
  return url.href;
}

function keyLinks(root) {
  for (const link of root.querySelectorAll("a[href]")) link.setAttribute("href", keyed(link.getAttribute("href")));
}

function warn(reason) {
  stale.textContent = `${reason} This is how things stood at ${updated.toISOString().slice(11, 19)} UTC.`;
}

async function refresh() {
  const slow = setTimeout(warn, SLOW, "The server does not answer.");
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(HUNG) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    clearTimeout(slow);
    const problem = page.getElementById("problem"), fresh = page.getElementById("main");
    if (!fresh) return warn(`The server answers ${response.status}. The key or the sign-in may have expired.`);
    if (problem) return document.getElementById("problem") || warn(problem.textContent);
    keyLinks(fresh);
    await released;
    Idiomorph.morph(document.getElementById("main"), fresh, {
      callbacks: {
        beforeNodeMorphed: (node) => !node.classList?.contains("message"),
        beforeAttributeUpdated: (name) => !KEPT.has(name),
      },
    });
    updated = new Date();
    stale.textContent = "";
  } catch {
    clearTimeout(slow);
    warn("The server cannot be reached.");
  }
}

async function keepFresh() {
  for (let pause; (pause = PAUSES[document.getElementById("main").dataset.pace]); ) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (!document.hidden) await refresh();
  }
}

async function post(button) {
  const { post: path, body, confirm: question } = button.dataset, message = button.nextElementSibling;
  if (button.ariaDisabled || (question && !confirm(question))) return;
  // A button that is really disabled would lose the focus.
  button.ariaDisabled = "true";
  message.textContent = "";
  try {
    const response = await fetch(keyed(path), { method: "POST", body, signal: AbortSignal.timeout(HUNG) });
    const answer = await response.json().catch(() => ({ error: `The server answers ${response.status}.` }));
    if (answer.error) throw new Error(answer.error);
    if (answer.run_id) location.assign(keyed(`?run=${encodeURIComponent(answer.run_id)}`));
    else await refresh();
  } catch (error) {
    message.textContent = error.message;
    message.scrollIntoView({ block: "nearest" });
  }
  button.ariaDisabled = null;
}

// No row moves between a press and its click.
document.addEventListener("pointerdown", () => {
  released = new Promise((resolve) => {
    for (const name of ["pointerup", "pointercancel"]) addEventListener(name, () => setTimeout(resolve), { once: true });
    setTimeout(resolve, SLOW);
  });
});
document.addEventListener("click", (event) => event.target.dataset?.post && post(event.target));
document.addEventListener("formdata", (event) => code && event.formData.set("code", code));
document.addEventListener("change", ({ target }) => {
  if (target.name === "failures") target.form.requestSubmit();
  // What is shown below no longer holds for these dates.
  if (target.form?.id === "dates") for (const plan of document.querySelectorAll(".plan")) plan.hidden = true;
});
keyLinks(document);
keepFresh();
