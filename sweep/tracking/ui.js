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
