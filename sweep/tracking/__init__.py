"""MLflow, as a mirror of the sweep directory. No result is ever read back from it.

The way of a run that has ended, once the driver has stored its record:

1. `background`: the command hands the sweep's new `Results` to a thread, so training never waits.
2. `mirror`: that thread updates each sweep in the store. `sync` and `ui` (`following`) also begin here.
3. `runs`: lists the MLflow runs that the sweep should have, each with a revision.
4. `mirrored_sweep`: finds those whose revision in the store differs, and gives them to one of the `writers`.
5. `content` and `artifacts`: give the params, tags, metrics and files that are written.

`store`, `database` and `experiments` decide where runs go. `server`, `app` and `views` are the UI.
"""

import logging
import os

# MLflow reads these when it is imported.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["MLFLOW_MODEL_CATALOG_URI"] = ""
os.environ["MLFLOW_DISABLE_AGENT_HINT"] = "true"
os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"
os.environ["MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR"] = "false"
# By default, one call to a server that is down takes four minutes to fail. The mirror retries by itself.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "1")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "15")
os.environ.setdefault("PGCONNECT_TIMEOUT", "15")

import mlflow  # importing it sets up its loggers, which are then turned down

# Besides banners, their messages hold the tracking URI, password and all.
for _name in ("mlflow", "alembic", "urllib3.connectionpool"):
    logging.getLogger(_name).setLevel(logging.CRITICAL)
