// A browser starts no Worker from a file on disk, and the search runs in one. There it runs in a hidden frame.
// Zensical loads such a script from another host, unless a polyfill has "iframe-worker" in its name.
if (location.protocol === "file:") {
  window.Worker = class {
    constructor(script) {
      this.frame = document.createElement("iframe");
      this.frame.style.display = "none";
      this.frame.srcdoc = `<script src="${new URL(script, location.href)}"></script>`;
      // Messages wait until the script listens for them.
      this.sender = new Promise((resolve) => {
        this.frame.onload = () => {
          const scope = this.frame.contentWindow;
          resolve(scope.postMessage.bind(scope));
          scope.postMessage = (data) => this.onmessage?.({ data: structuredClone(data) });
        };
      });
      document.body.append(this.frame);
    }

    postMessage(data) {
      this.sender.then((send) => send(data, "*"));
    }

    terminate() {
      this.frame.remove();
    }
  };
}
