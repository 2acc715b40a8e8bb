"""--storage: where checkpoints go when the nodes do not share the sweep directory."""

from urllib.parse import parse_qsl, urlsplit

from instaparam_core.errors import InputError
from sweep.messages import redact

_S3_OPTIONS = ("endpoint_override", "region", "scheme")
_WHERE_KEYS_GO = (
    "Give each node its own keys: in ~/.aws/credentials, as an instance role, or as AWS_ACCESS_KEY_ID "
    "and AWS_SECRET_ACCESS_KEY where `ray start` runs."
)


def check_storage_option(storage: str) -> None:
    """Refuses a URI that is malformed or could hold a key. No message repeats what could be one."""
    if "://" not in storage:
        return
    if not storage.startswith("s3://"):
        raise InputError(f"--storage: {storage.partition(':')[0]}:// is neither a folder nor an s3:// URI.")
    if "@" in storage or "%40" in storage:
        raise InputError(f"--storage: keys in the URI would end up in Ray's logs. {_WHERE_KEYS_GO}")
    try:
        uri = urlsplit(storage)
    except ValueError:
        uri = None
    if uri is None or not uri.netloc or ":" in uri.netloc:
        raise InputError(
            "--storage: write s3://BUCKET/PREFIX, and ?endpoint_override=https://HOST:PORT for a server "
            "other than Amazon's."
        )
    for option, value in parse_qsl(uri.query, keep_blank_values=True):
        if option not in _S3_OPTIONS:
            raise InputError(f"--storage: its only options are {', '.join(_S3_OPTIONS)}. {_WHERE_KEYS_GO}")
        if option == "scheme" and value not in ("http", "https"):
            raise InputError("--storage: scheme is http or https.")


def storage_fault(who: str, location: str, error: OSError) -> str:
    """Says that a machine cannot use the storage, and what to do."""
    reason = redact(str(error)).rstrip(".")
    if "://" not in location:
        advice = "Mount the folder on every node, writable and at that path, or give --storage another place."
    elif "NO_SUCH_BUCKET" in reason or reason.endswith("not found"):
        advice = "Create the bucket, or name another."
    elif "NETWORK_CONNECTION" in reason or "REQUEST_TIMEOUT" in reason:
        advice = "Check that the server is up, and that endpoint_override has its scheme, host and port."
    else:  # some servers also deny access to a bucket that is not there
        advice = f"Its keys may be missing or wrong, or the bucket may not exist. {_WHERE_KEYS_GO}"
    return f"{who} cannot keep checkpoints in {location}: {reason}. {advice}"
