"""An unknown option that names a secret must not become a tag on every point."""

import pytest

SECRET_KEYS = """
    api_key apiKey APIKEY api-key-2 x.api.key key wandb_key OPENAI_KEY aws_secret_access_key
    pw pwd pass db_pass dbpass dbpw db-password dbPassword password_admin passwd passphrase
    auth_token HFToken hftoken hf_token github_pat secret client_secret secret_value
    credentials creds auth basic_auth authorization bearer jwt cookie private_key ssh-key
"""
ORDINARY_KEYS = """
    tokenizer keyboard author project authority keyword monkey bypass compass passes pass_rate
    first_pass secretary max_tokens token_budget pad_token sort_key cacheKey key_size auth_method
    num_key_value_heads path pwm session api api_version access cluster rack budget
"""


@pytest.mark.parametrize("form", ["--{}=hunter2", "localhost --{} hunter2 --rack 7"])
@pytest.mark.parametrize("key", SECRET_KEYS.split())
def test_a_key_that_names_a_secret_is_refused_without_its_value(start, capsys, key, form):
    assert start(form.format(key)) == (2, None)
    message = capsys.readouterr().err
    assert f"--{key}" in message
    assert "hunter2" not in message


@pytest.mark.parametrize(
    "line", ["--api_key:hunter2", "'--token hunter2' x", "--pw= hunter2", "--pasword:hunter2"]
)
def test_a_slip_in_the_form_does_not_show_the_value(start, capsys, line):
    assert start(line) == (2, None)
    assert "hunter2" not in capsys.readouterr().err


@pytest.mark.parametrize("key", ORDINARY_KEYS.split())
def test_an_ordinary_key_is_a_tag(start, key):
    _, settings = start(f"--{key}=a")
    assert settings.tags == ((key, "a"),)


def test_the_explicit_form_takes_any_key(start):
    _, settings = start("--tag api_key=team-a")
    assert settings.tags == (("api_key", "team-a"),)


def test_the_last_value_of_a_tag_wins_in_either_form(start):
    _, settings = start("--tag a=1 --a=2 --b 1 --tag b=2")
    assert settings.tags == (("a", "2"), ("b", "2"))
