// Not a module, so that it runs before the first paint and the wrong theme never flashes.
{
  const KEY = "gang-reconciler.theme";
  const root = document.documentElement;
  root.dataset.theme = localStorage.getItem(KEY) ?? "system";

  addEventListener("DOMContentLoaded", () => {
    const choice = document.getElementById("theme");
    choice.value = root.dataset.theme;
    choice.addEventListener("change", () => {
      root.dataset.theme = choice.value;
      localStorage.setItem(KEY, choice.value);
    });
  });
}
