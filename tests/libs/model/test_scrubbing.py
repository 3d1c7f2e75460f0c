import html
import json
from base64 import b64encode
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schedwatch.model import scrubbing
from schedwatch.model.errors import OutageError, PollError
from schedwatch.model.observation import Observation
from schedwatch.model.scrubbing import remember, scrub
from schedwatch.model.words import clip
from schedwatch.schedulers.source import observe
from tests.support.world import configure

TOKEN = 'q7Zk/9x+Vb2"Lm4&Rt8=Yw3é5Np'


@pytest.fixture(autouse=True)
def no_secrets(monkeypatch):
    """Other tests of this process have made theirs known."""
    monkeypatch.setattr(scrubbing, "_values", {})
    remember("none", "")
    yield
    scrubbing._index.cache_clear()
    scrubbing._scrub.cache_clear()


@pytest.mark.parametrize("secret", [TOKEN, "p@ss/w0rd", "correct horse battery"])
@pytest.mark.parametrize(
    "spell",
    [str, quote, quote_plus, html.escape, lambda text: json.dumps(text)[1:-1], lambda text: repr(text.encode())[2:-1]],
)
def test_a_secret_is_hidden_however_it_is_spelled(secret, spell):
    remember("token", secret)
    assert scrub(f"refused [{spell(secret)}] at once") == "refused [***] at once"


@pytest.mark.parametrize("user", ["a", "me", "ada"])
def test_a_password_is_hidden_in_base64(user):
    remember("url", f"https://{user}:{quote(TOKEN, safe='')}@example.org")
    encoded = b64encode(f"{user}:{TOKEN}".encode()).decode()
    assert scrub(f"got Basic {encoded}") == "got Basic ***"
    assert len(scrub(encoded)) <= 11


@settings(derandomize=True, max_examples=100)
@given(st.integers(10, 60), st.integers(0, len(TOKEN) - 12))
def test_a_cut_leaves_no_more_than_three_characters(limit, start):
    remember("token", TOKEN)
    assert TOKEN[:4] not in scrub(clip(f"it said {TOKEN} and more", limit))
    assert scrub(f"[{TOKEN[start : start + 12]}]") == "[***]"


def test_of_a_url_only_the_secret_parts_are_hidden():
    remember("url", "https://ada:w1nter%21@hooks.example.org/services/T04XQ/Zk81Lq0vB7?key=9f8e7d6c5b&v=2")
    text = "hooks.example.org: ada with w1nter! asked for /services/T04XQ/Zk81Lq0vB7, Zk81Lq0vB7 and 9f8e7d6c5b, 2 services"
    assert scrub(text) == "hooks.example.org: ada with *** asked for ***, *** and ***, 2 services"


@pytest.mark.parametrize("secret", ["t", "mock", "slurm", "schedwatch", "my-scheduler-token", "http://slurm/hook"])
def test_a_short_or_common_secret_leaves_ordinary_text_alone(secret):
    remember("token", secret)
    text = (
        "the mock slurm scheduler at http://slurm isn't up; a Bearer token or Basic authentication; schedwatch status"
    )
    assert scrub(text) == text


def test_a_short_secret_is_hidden_where_it_stands_as_one():
    remember("token", "mock")
    assert scrub('invalid token mock; {"routing_key": "mock"}') == 'invalid token ***; {"routing_key": "***"}'


@pytest.mark.parametrize(
    "text",
    ["Authorization: Bearer {}", "eyJhbGciOi.{}.c2ln", "redis://:{}@host", "xoxb-{}", "hooks.slack.com/services/{}"],
)
def test_a_credential_that_was_never_configured_is_known_by_its_shape(text):
    assert "zq81x7" not in scrub(text.format("zq81x7"))


def test_configured_secrets_are_known_before_their_use_and_after_their_rotation(tmp_path, monkeypatch):
    (file := tmp_path / "token").write_text("f1rst-v4lue\n")
    monkeypatch.setenv("KEY", "Token h34der-v4lue")
    config = configure(
        f'web_token_file = "{file}"\n[[receiver]]\nname = "a"\ntype = "webhook"\nurl = "http://a"\n'
        'headers = { X-Stage = "production" }\nheaders_env = { Authorization = "KEY" }'
    )
    file.write_text("s3cond-v4lue\n")
    config.site.web_token.reveal()
    assert str(OutageError("f1rst-v4lue, s3cond-v4lue, h34der-v4lue in production")) == "***, ***, *** in production"


@pytest.mark.parametrize("failure", [PollError(TOKEN), KeyError("x" * 460 + " " + TOKEN), None])
async def test_a_poll_passes_no_secret_on(failure):
    class Source:
        async def read(self, cluster, at):
            if failure:
                raise failure
            return [Observation(cluster=cluster, at=at, error=TOKEN, refusal=TOKEN, gaps=(TOKEN,))]

    remember("token", TOKEN)
    (cluster,) = configure('[[cluster]]\nname = "a"\nscheduler = "slurm"').clusters
    (seen,) = await observe(Source(), cluster)
    assert "***" in seen.error
    assert TOKEN[:4] not in repr(seen)
