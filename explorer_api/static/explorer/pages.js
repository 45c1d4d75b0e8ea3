// Conveniences: every page works without them. This runs before the first paint, so the theme does not flash.
"use strict";
(() => {
  const THEME = "adminTheme"; // where the console keeps it, as JSON
  const root = document.documentElement;
  root.classList.add("scripted");
  try {
    root.dataset.theme = JSON.parse(localStorage.getItem(THEME)) ?? "auto";
  } catch {} // storage may be forbidden

  function switchTheme() {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const next = (["dark", "light"].includes(root.dataset.theme) ? root.dataset.theme : system) === "dark" ? "light" : "dark";
    root.dataset.theme = next === system ? "auto" : next;
    try {
      localStorage.setItem(THEME, JSON.stringify(root.dataset.theme));
    } catch {}
  }

  function copy(button) {
    // navigator.clipboard is missing over plain HTTP.
    const put = (event) => {
      event.clipboardData.setData("text/plain", button.dataset.copy);
      event.preventDefault();
    };
    document.addEventListener("copy", put);
    const copied = document.execCommand("copy");
    document.removeEventListener("copy", put);
    button.classList.toggle("copied", copied);
    setTimeout(() => button.classList.remove("copied"), 1200);
  }

  addEventListener("click", ({ target }) => {
    if (target.id === "theme") switchTheme();
    if (target.dataset?.copy) copy(target);
    for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(target);
  });

  // An amount stays whole: if it shrank on losing the focus, the link being clicked would move away.
  addEventListener("focusin", ({ target }) => target.closest?.(".cut")?.classList.add("opened"));

  addEventListener("keydown", (event) => {
    const box = document.getElementById("q");
    if (box && event.key === "/" && !event.ctrlKey && !event.metaKey && !event.target.matches("input")) {
      event.preventDefault();
      box.focus();
      box.select();
    }
  });

  addEventListener("DOMContentLoaded", () => {
    const tab = document.querySelector(".tabs [aria-current]");
    if (tab) tab.parentNode.scrollLeft = tab.offsetLeft - 80;
  });
})();
