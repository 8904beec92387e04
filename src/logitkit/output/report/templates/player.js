// Shows the frame that the sliders point at. Every frame was worked out beforehand.
for (const player of document.querySelectorAll(".player")) {
  const all = (selector) => [...player.querySelectorAll(selector)];
  const frames = JSON.parse(player.querySelector("script").textContent);
  const sliders = all("input");
  const button = player.querySelector("button");
  let timer = null;

  function show() {
    const frame = sliders.reduce((at, slider, k) => at * frames.stops[k].length + +slider.value, 0);
    all(".moving").forEach((path, k) => path.setAttribute("d", frames.paths[k][frame]));
    all(".readings dd").forEach((cell, k) => (cell.textContent = frames.readings[k][frame]));
    all(".stop").forEach((label, k) => {
      label.textContent = frames.stops[k][sliders[k].value];
      sliders[k].setAttribute("aria-valuetext", label.textContent);
    });
  }

  function pause() {
    clearInterval(timer);
    timer = null;
    if (button) button.textContent = "Play";
  }

  function play() {
    const [slider] = sliders;
    if (slider.value === slider.max) slider.value = 0;
    button.textContent = "Pause";
    show();
    timer = setInterval(() => {
      slider.stepUp();
      show();
      if (slider.value === slider.max) pause();
    }, 110);
  }

  for (const slider of sliders) {
    slider.addEventListener("input", () => {
      pause();
      show();
    });
  }
  button?.addEventListener("click", () => (timer ? pause() : play()));
  show();
}
