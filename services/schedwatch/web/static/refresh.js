// Fetches the page again every few seconds, and says so when it cannot.
const SECONDS = 5;

const banner = document.getElementById("offline");
const OFFLINE = banner.textContent;
const LOCKED = "This page is out of date. The dashboard needs its token: open its link again.";

// A cookie has taken the token's place. It must not be bookmarked, or pasted into a chat.
if (new URLSearchParams(location.search).has("token")) history.replaceState(null, "", location.pathname + location.hash);

async function refresh() {
  if (document.hidden) return;
  let fresh = null;
  let locked = false;
  try {
    const reply = await fetch(location.origin + location.pathname, { signal: AbortSignal.timeout(10000) });
    locked = reply.status === 401;
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (reply.status < 500) fresh = page.querySelector("main");
    if (fresh) document.title = page.title;
  } catch {}
  const shown = document.querySelector("main");
  banner.hidden = Boolean(fresh);
  const why = locked ? LOCKED : OFFLINE;
  if (banner.textContent !== why) banner.textContent = why;
  if (!fresh) return shown.classList.add("stale");
  // Not under the hand of someone who is copying a node list.
  if (getSelection().toString() || fresh.isEqualNode(shown)) return;
  const scrolled = [...shown.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
  const focused = document.activeElement.getAttribute("href");
  shown.replaceWith(fresh);
  fresh.querySelectorAll(".scroll").forEach((box, index) => (box.scrollLeft = scrolled[index] ?? 0));
  if (focused) fresh.querySelector(`a[href="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
}

document.addEventListener("visibilitychange", refresh);
(function again() {
  setTimeout(() => refresh().finally(again), SECONDS * 1000);
})();
