"""What to tell someone whom a cluster has not let in."""

import os
from pathlib import Path

from instaparam_core.errors import InputError
from sweep.secrets import redact


def token_refusal(address: str) -> InputError:
    """Ray words a missing token, a wrong one and an open cluster much alike, and not where it looked."""
    file = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or "~/.ray/auth_token").expanduser()
    if os.environ.get("RAY_AUTH_MODE", "").lower() == "disabled":
        problem = "the cluster wants a token, and RAY_AUTH_MODE=disabled here. Unset it."
    elif os.environ.get("RAY_AUTH_TOKEN"):
        problem = "the cluster does not accept the token in RAY_AUTH_TOKEN."
    elif file.is_file():
        problem = f"the cluster does not accept the token in {file}."
    else:
        problem = f"there is no token in RAY_AUTH_TOKEN or {file}."
    return InputError(
        f"--address {redact(address)}: {problem} `ray get-auth-token` on the head prints the cluster's. "
        "If the cluster was started without one, set RAY_AUTH_MODE=disabled."
    )
