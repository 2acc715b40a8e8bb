// Runs before MLflow's own scripts, in the page that `instaparam ui` serves.

// Only a browser's storage can keep the UI from opening on its pages for language models, with the
// assistant's panel over a quarter of the window. What a user has chosen since is left as it is.
localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] ??= "true";

// The UI loads a saved view only if the address has no sorting or filter, and then writes the view's own
// there. So after Back or a reload, it would show no columns and no charts. The address is bared first, and
// once the UI has written to it, it gets back the sorting and filter that the user had.
(() => {
  const BARE = ["experiments", "viewStateShareKey", "compareRunsMode"];
  const replaceState = history.replaceState.bind(history);
  const isSortedView = (address) => /[?&]viewStateShareKey=/.test(address) && /[?&]orderByKey=/.test(address);
  let own = null;

  function bare() {
    own = isSortedView(location.hash) ? location.hash : null;
    if (own) {
      const [path, query] = own.split("?");
      const kept = [...new URLSearchParams(query)].filter(([name]) => BARE.includes(name));
      replaceState(history.state, "", `${path}?${new URLSearchParams(kept)}`);
    }
  }

  function restore(address) {
    replaceState(history.state, "", address);
    dispatchEvent(new PopStateEvent("popstate", { state: history.state })); // the UI's router reads it then
  }

  const pushState = history.pushState.bind(history);
  history.pushState = (...given) => {
    own = null;
    pushState(...given);
  };
  history.replaceState = (state, title, address) => {
    replaceState(state, title, address);
    if (own && isSortedView(location.hash)) {
      if (own !== location.hash) setTimeout(restore, 0, own);
      own = null;
    }
  };
  addEventListener("popstate", (event) => event.isTrusted && bare());
  bare();
})();

// On a page of several experiments, the UI loads a saved view but has no menu of them. This adds one, from
// the first experiment's tags, and beside it a comparison's verdict.
(() => {
  const VIEW = "mlflow.sharedViewState.";
  const VERDICT = "mlflow.instaparam.verdict";
  const bar = document.createElement("div");
  const [verdict, menu] = ["span", "select"].map((name) => bar.appendChild(document.createElement(name)));
  bar.style.cssText = `position: fixed; top: 16px; left: 330px; right: 24px; z-index: 10; display: flex;
    gap: 16px; align-items: center; font: 600 13px system-ui, sans-serif; color: CanvasText; background: Canvas`;
  verdict.style.cssText = "flex: 1; overflow: hidden; white-space: nowrap; text-overflow: ellipsis";
  menu.style.cssText = "max-width: 40%; padding: 3px";
  menu.ariaLabel = "Saved views";
  let shown = null;

  const query = () => new URLSearchParams(location.hash.split("?")[1]);
  menu.onchange = () => {
    const chosen = new URLSearchParams({ experiments: query().get("experiments"), viewStateShareKey: menu.value });
    history.pushState(null, "", `${location.hash.split("?")[0]}?${chosen}`);
    location.reload(); // the UI reads a view only when its page loads
  };

  async function update() {
    const [experiments, view] = ["experiments", "viewStateShareKey"].map((name) => query().get(name));
    const wanted = location.hash.startsWith("#/compare-experiments") && experiments && `${experiments} ${view}`;
    if (wanted === shown) return;
    shown = wanted;
    bar.remove();
    if (!wanted) return;
    const first = encodeURIComponent(JSON.parse(experiments)[0]);
    const answer = await fetch(`ajax-api/2.0/mlflow/experiments/get?experiment_id=${first}`);
    const tags = (await answer.json()).experiment?.tags ?? [];
    const views = tags
      .filter(({ key }) => key.startsWith(VIEW))
      .map(({ key, value }) => ({ key: key.slice(VIEW.length), ...JSON.parse(value) }))
      .sort((a, b) => b.createdAt - a.createdAt);
    menu.replaceChildren(...views.map(({ key, name }) => new Option(name, key)));
    menu.value = view;
    verdict.textContent = verdict.title = tags.find(({ key }) => key === VERDICT)?.value ?? "";
    if (views.length && wanted === shown) document.body.append(bar);
  }

  setInterval(update, 300); // the UI's router sends no event when it changes the address
})();
