const tip = document.getElementById("tip");
for (const chart of document.querySelectorAll(".gantt")) {
  chart.addEventListener("pointermove", (event) => {
    const text = event.target.dataset.job ?? event.target.dataset.request;
    tip.hidden = !text;
    if (!text) return;
    tip.textContent = text;
    const left = Math.min(event.clientX + 14, document.documentElement.clientWidth - tip.offsetWidth - 4);
    const top = Math.min(event.clientY + 16, window.innerHeight - tip.offsetHeight - 4);
    tip.style.translate = `${Math.max(0, left)}px ${top}px`;
  });
  chart.addEventListener("pointerleave", () => (tip.hidden = true));
}
