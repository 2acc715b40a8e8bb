"""The process behind `instaparam ui`: python -m sweep.tracking.app FOLDER SOCKET.

It serves only MLflow's tracking pages. `mlflow server` would add a job runner, a gateway to language
models and an assistant that runs shell commands, in processes that outlive a parent that is killed.
"""

import logging
import os
import sys
import threading
from importlib.resources import files
from pathlib import Path

from flask import Response, current_app
from werkzeug.serving import make_server

from sweep.tracking.mlflow_internals import server_app
from sweep.tracking.store import Store

# The browser itself then refuses whatever a page would fetch from another host.
_ONLY_THIS_SERVER = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:"
_NO_ASSISTANT = b"<style>button[data-assistant-ui] { display: none }</style>"


def main(folder: Path, socket: int) -> None:
    store = Store.in_folder(folder)
    os.environ["MLFLOW_TRACKING_URI"] = store.uri  # the default is ./mlflow.db, which may be someone else's
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    os.environ["MLFLOW_ENABLE_AI_GATEWAY"] = "false"
    app = server_app(store.uri, store.artifacts)
    app.view_functions["serve"] = _index
    app.after_request(_confine)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, app, threaded=True, fd=socket)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print("ready", flush=True)
    sys.stdin.read()  # ends when the parent does, however that ends


def _index() -> Response:
    """Without an ETag, or a browser would keep the page that `mlflow server` gave it on this port."""
    page = Path(current_app.static_folder or "", "index.html").read_bytes()
    script = files("sweep.tracking").joinpath("ui.js").read_bytes()
    head = b"<head><script>%s</script>%s" % (script, _NO_ASSISTANT)
    return Response(page.replace(b"<head>", head, 1), mimetype="text/html")


def _confine(response: Response) -> Response:
    response.headers.add("RunContent-Security-Policy", _ONLY_THIS_SERVER)
    return response


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
