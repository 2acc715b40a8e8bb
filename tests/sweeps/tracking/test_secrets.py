import pytest

from sweep.messages.secrets import redact


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("at http://me:pass@host:5000/api failed", "at http://***@host:5000/api failed"),
        ("https://token@host", "https://***@host"),
        ("postgresql+psycopg://me:p@s/s@host/runs", "postgresql+psycopg://***@host/runs"),
        ("http://a:b@one and http://c:d@two", "http://***@one and http://***@two"),
        ("mysql://host/runs?user=me&password=pass&ssl=1", "mysql://host/runs?user=me&password=***&ssl=1"),
        ("s3://b/k?X-Amz-Signature=abc", "s3://b/k?X-Amz-Signature=***"),
    ],
)
def test_credentials_in_addresses_are_hidden(text, expected):
    assert redact(text) == expected


@pytest.mark.parametrize("text", ["http://host:5000/api, ask me@lab", "sqlite:////data/me@lab/mlflow.db"])
def test_other_text_is_left_alone(text):
    assert redact(text) == text


def test_the_values_of_secret_variables_are_hidden(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "hunter")
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "hunter-token")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "")
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "me")
    assert redact("me, hunter, hunter-token") == "me, ***, ***"
