import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tracewake.records._support.redaction import MAX_VALUES, SecretRedactor

# Made up, and in two parts so that no scanner takes them for real ones.
GITHUB = "ghp" + "_" + "Ab1" * 12
SHAPES = [GITHUB, "sk-" + "ant-api03-" + "x7" * 20, "AKIA" + "MADEUP0" * 2 + "00", "xox" + "b-12345-madeup"]
BLOCK = "-----BEGIN OPENSSH {0} KEY-----\n{1}\n-----END OPENSSH {0} KEY-----\n"


def redacted(command):
    words = SecretRedactor().in_command([word.encode() for word in shlex.split(command)])
    return [word.decode() for word in words]


@pytest.mark.parametrize(
    "template",
    [
        "tool --password {} next",
        "tool --api-key={}",
        "tool -token {}",
        "tool --clientSecret {}",
        "env OPENAI_API_KEY={} tool",
        "java -Ddb.password={}",
        "sh -c 'export GH_TOKEN={}; tool'",
        "sh -c 'tool --auth-token \"{}\" && true'",
        "curl -H 'Authorization: Bearer {}' http://localhost/",
        "curl -H 'X-Api-Key: {}'",
        "curl -u {}",
        "curl 'http://localhost/a?b=c&access_token={}&d=e'",
        """curl -d '{{"user": "me", "password": "{}"}}'""",
        "git clone https://me:{}@localhost/a.git",
        "git clone https://me:{}@localhost:80/a@b",
        "wget '--header=X-Api-Key: {}'",
        "docker login -u me -p {}",
        "sh -c 'cd a && sshpass -p {} true'",
        "mysql -u root -p{}",
    ],
)
def test_a_secret_in_a_command_is_found_by_what_stands_before_it(template):
    assert redacted(template.format("hunter22")) == shlex.split(template.format("[redacted]"))


@pytest.mark.parametrize("token", SHAPES)
def test_a_token_is_found_by_its_shape(token):
    assert redacted(f"echo {token}") == ["echo", "[redacted]"]
    assert SecretRedactor().in_text(f"\x1b[1m{token}\n".encode()) == b"\x1b[1m[redacted]\n"


@pytest.mark.parametrize(
    "command",
    [
        "tool --token-file token.txt --password-stdin x --secret /run/secrets/a --api-key ./key.txt",
        "llm --max-tokens 4096 --tokenizer cl100k --no-auth --author someone",
        "tool --use-token input --private-key deploy.pem --cache-key version-one",
        "sh -c 'TOKEN=\"a$(rm -r folder)\"; mkdir -p folder'",
        """tool ssh://git@localhost/a '{"url":"http://localhost:3000","mail":"me@localhost"}'""",
        "sort --key 2 --key=3,3n secret.txt",
        "env TOKENIZERS_PARALLELISM=false SSH_AUTH_SOCK=/tmp/agent PWD=/a KEYBOARD=dvorak tool",
        "sh -c 'curl -H \"Authorization: Bearer $TOKEN\"; cat private/secret.txt; mkdir -p folder'",
        "python -c 'secret=open(1); print(secret)' task-with-a-very-long-name-number-1",
        "git commit -m 'Fix auth: sessions expire, and the token: parser is slow'",
    ],
)
def test_paths_and_ordinary_words_stay(command):
    assert redacted(command) == shlex.split(command)


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("https://{}@localhost/a.git", "0123456789abcdef0123"),
        ("https://{}:x-oauth-basic@localhost/a.git", "0123456789abcdef0123"),
        ("pg://me:{}@localhost/db", "with@sign"),
        ("https://localhost/hook?token={}&a=b", "hunter22"),
        ("Server=db;Password={};User=me", "hunter22"),
        ("-Xmx1g -Ddb.password={}", "hunter22"),
    ],
)
def test_a_secret_is_found_inside_a_variable_with_a_plain_name(template, secret):
    secrets = SecretRedactor()
    secrets.learn_environment({b"PLAIN": template.format(secret).encode()})
    assert secrets.values == [secret.encode()]


def test_a_value_that_was_recognised_once_is_known_everywhere():
    secrets = SecretRedactor()
    secrets.learn_environment(
        {b"MY_TOKEN": b"first-value", b"URL": b"pg://me:second-value@db", b"A": b"plain1"}
    )
    secrets.learn_file(b"HOST=localhost\nDB_PASS='third-value'\nmachine m login me password fourth-value\n")
    text = b"first-value second-value third-value fourth-value plain1 localhost"
    assert secrets.in_text(text) == b"[redacted] " * 4 + b"plain1 localhost"


def test_too_many_secrets_are_noticed():
    assert not SecretRedactor(b"value-%d" % n for n in range(MAX_VALUES)).overflowed
    assert SecretRedactor(b"value-%d" % n for n in range(MAX_VALUES + 1)).overflowed


STREAM = f"a known-value b {GITHUB} pg://me:hunter22@db\n{BLOCK.format('PRIVATE', 'bWFkZSB1cA')}kno".encode()


@settings(max_examples=150)
@given(st.sets(st.integers(0, len(STREAM)), max_size=12) | st.just(set(range(len(STREAM)))))
def test_a_stream_is_redacted_alike_wherever_it_is_cut(cuts):
    secrets, waiting, recorded = SecretRedactor([b"known-value"]), b"", b""
    for start, stop in zip([0, *sorted(cuts)], [*sorted(cuts), None], strict=True):
        waiting += STREAM[start:stop]
        length = secrets.safe_length(waiting)
        recorded, waiting = recorded + secrets.in_text(waiting[:length]), waiting[length:]
    expected = f"a [redacted] b [redacted] pg://me:[redacted]@db\n{BLOCK.format('PRIVATE', '[redacted]')}kno"
    assert recorded + secrets.in_text(waiting) == expected.encode()
