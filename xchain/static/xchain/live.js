// Keeps the element with data-live up to date. It is changed in place, so focus and selections survive.
"use strict";
(() => {
  const EVERY_MS = 2000;
  const region = document.querySelector("[data-live]");
  const pulse = document.getElementById("pulse");
  if (!region || !pulse) return;
  let paused = false;

  const show = (state) => {
    pulse.dataset.state = state;
    pulse.textContent = { live: "Live", paused: "Paused", lost: "No connection" }[state];
  };

  function update(old, next) {
    if (old.nodeType !== Node.ELEMENT_NODE) {
      if (old.nodeValue !== next.nodeValue) old.nodeValue = next.nodeValue;
    } else if (!old.isEqualNode(next)) {
      for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of next.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      updateChildren(old, next);
    }
  }

  // Elements are matched by id, and those without one by their order.
  function updateChildren(parent, next) {
    const wanted = [...next.childNodes].filter(isContent);
    const ids = new Set(wanted.map((node) => node.id));
    for (const node of [...parent.childNodes]) if (!isContent(node) || (node.id && !ids.has(node.id))) node.remove();
    let old = parent.firstChild;
    for (const node of wanted) {
      if (old && old.nodeName === node.nodeName && old.id === node.id) {
        update(old, node);
        old = old.nextSibling;
      } else {
        parent.insertBefore(node, old);
        if (node.id) node.animate?.([{ opacity: 0 }, { opacity: 1 }], 500);
      }
    }
    while (old) [old] = [old.nextSibling, old.remove()];
  }

  const isContent = (node) => node.nodeType !== Node.TEXT_NODE || !/^\s*\n\s*$/.test(node.nodeValue);

  async function refresh() {
    if (!paused && !document.hidden) {
      try {
        const reply = await fetch(region.dataset.live, { signal: AbortSignal.timeout(15000) });
        if (reply.redirected || reply.status === 401) return location.reload(); // the login has ended
        if (!reply.ok) throw new Error(reply.statusText);
        const next = new DOMParser().parseFromString(await reply.text(), "text/html").body;
        if (!paused) updateChildren(region, next);
        show(paused ? "paused" : "live");
      } catch {
        show(paused ? "paused" : "lost");
      }
    }
    setTimeout(refresh, EVERY_MS);
  }

  pulse.addEventListener("click", () => show((paused = !paused) ? "paused" : "live"));
  pulse.hidden = false;
  show("live");
  setTimeout(refresh, EVERY_MS / 2);
})();
