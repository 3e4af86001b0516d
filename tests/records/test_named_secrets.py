"""A value is redacted after a secret's name in the usual formats, and source code is left alone."""

import json
import random
import sysconfig
from pathlib import Path

import pytest

from tracewake.records._support import literal_search, named_secrets, redaction
from tracewake.records._support.redaction import SecretRedactor, StreamRedactor

FORMS = [
    "DB_PASSWORD=@",
    "export GH_TOKEN=@",
    'declare -x STRIPE_KEY="@"',
    "export DB_PASS='@' # staging",
    "\ufeffPGPASSWORD=@",
    "A=1\0MYSQL_PWD=@\0B=2",
    "+ API_TOKEN=@ ./deploy.sh",
    "+DB_PASSWORD=@",
    "deploy/prod.env:3:db_password=@",
    "//registry.invalid/:_authToken=@",
    '{"OPENAI_API_KEY": "@", "n": 1}',
    '{"user":"me","clientSecret":"@"}',
    r'{"body": "{\"password\": \"@\", \"n\": 1}"}',
    r'"{\"body\": \"{\\\"apiKey\\\":\\\"@\\\"}\"}"',
    r'{"stdout": "A=1\nDB_PASSWORD=@\nB=2\n"}',
    '[{"name": "DB_PASSWORD", "value": "@"}]',
    "environ({'HOME': '/root', 'AWS_SECRET_ACCESS_KEY': '@'})",
    "Settings(user='me', password='@')",
    "{b'Authorization': b'Bearer @'}",
    "['tool', '--password', '@']",
    'os.environ["API_KEY"] = "@"',
    'password: str = "@"',
    "db:\n  password: @\n  user: me",
    "  - POSTGRES_PASSWORD=@",
    "- name: DB_PASSWORD\n  value: @",
    "password: |\n  @\nuser: me",
    "client_secret: '@'",
    '[db]\npassword = "@"',
    'api_key = """@"""',
    "[default]\naws_secret_access_key = @",
    "[db]\n  user = me\n  password = @",
    '[remote "a"] ; ours\n\t; note:\n\tpassword=@',
    "app.ini: |\n  [db]\n  password = @",
    "TOKEN_GITHUB=@",
    "export API_KEY_OPENAI='@'",
    "PASSWORD_DB=@",
    "DB_PW=@",
    "web_1  | DB_PASSWORD: @",
    "CREATE USER me WITH PASSWORD '@';",
    '{"api_keys": ["@", "@"], "n": ["plain"]}',
    '{"passwords": [\n  "@",\n  "@"\n]}',
    r'"{\"password\": [\"@\"]}"',
    "api_keys:\n  - @ # ours\n  # theirs\n  - '@'\nhosts:\n  - web01a",
    "passwords:\n- @\n- @",
    "passwords: [@, @]",
    "spring.datasource.password=@",
    "<server><password>@</password></server>",
    '<wsse:Password Type="text">@</wsse:Password>',
    "<secret><![CDATA[@]]></secret>",
    '<add key="ApiKey" value="@"/>',
    '<db user="me" password="@"/>',
    '<entry key="db.password">@</entry>',
    "Authorization: Bearer @",
    "> authorization: Basic @\n> Accept: */*",
    "X-Api-Key: @",
    "API_KEY_PROD=@",
    '{"password":\n  "@"}',
    "GET /a?b=c&access_token=@&d=e HTTP/1.1",
    "Server=db;User Id=me;Password=@;Pooling=true",
    "jdbc:postgresql://db/app?user=me&password=@",
    "+ curl -s -u me:@ localhost",
    '\x1b[34;1m"password"\x1b[0m\x1b[1;39m: \x1b[0m\x1b[0;32m"@"\x1b[0m',
    "DB_\x1b[01;31m\x1b[KPASSWORD\x1b[m\x1b[K=@",
]
FORMS_OF_RANDOM_VALUES = [
    '{"token": "@"}',
    "token: @",
    '{"token_github": "@", "apiKeyOpenai": "@"}',
    "tokens = ['@', '@']",
    "secrets:\n  - @",
    "app:\n  secrets:\n    password: @\n    db: @\n    mail: '@'\n  host: web01host",
    '{"api_keys": {"one": "@",\n "two": "@"}, "host": "web01host"}',
    "password = @",
    "password:\n  @",
    "level=info password=@ user=me",
    "{user: me, password: @}",
    "Driver={x};Uid=me;Pwd=@;",
    "machine m login me password @",
    "ENV DB_PASSWORD @",
    "define('DB_PASSWORD', '@');",
    "+ tool --api-key @ run",
    "sent Bearer @ to it",
]
CODE = [
    "password = getpass()",
    'password = getpass.getpass("Password: ")',
    'password = input("Password: ") + "x"',
    "token: str",
    "    password: SecretStr",
    "    api_key: Optional[str] = None",
    "  password: string;",
    'api_key=os.environ["X"]',
    'API_KEY = os.environ.get("API_KEY", "")',
    "client = Client(api_key=api_key, max_tokens=100)",
    "    password=password,",
    "        self.password = password",
    "    password = password1",
    "secret = args.secret",
    "const token = process.env.GITHUB_TOKEN;",
    "  apiKey: config.apiKey,",
    "let password = await prompt();",
    "max_tokens=100",
    "  token: ${{ secrets.X }}",
    "DB_PASSWORD=${DB_PASSWORD:-}",
    'export TOKEN="$(cat token.txt)"',
    "PASSWORD=$1",
    'password: "{{ vault_password }}"',
    'headers = {"Authorization": f"Bearer {token}"}',
    'headers["Authorization"] = "Bearer " + token',
    "Authorization: Bearer <token>",
    'url = f"/a?token={token}&password=%s"',
    'if password == "":\n    return',
    "if not password:\n    raise Missing2Error",
    "    password: The password of the user.",
    '"password": "Enter your password"',
    'PASSWORD = "password"',
    'token = "("',
    '"registry-auth-token": "^5.0.1"',
    'fields = ("username", "password", "email")',
    '<input type="password" name="password">',
    "  --password PASSWORD  the password to use",
    "PASSWORD_FILE=/run/secrets/db",
    "PWD=/workspace",
    "[tool]\nname = a\ndef login(given):\n    password = given",
    "TOKEN_BUDGET=100000000",
    "TOKEN_ENDPOINT=oauth2/token",
    "MAX_TOKENS=100000",
    "secrets:\n  name: staging2024\n  db: ${{ secrets.DB2 }}",
    "TOKEN_QUERY = 0x00000008",
    'token_variants = ["utf8-inline"]',
    '"cookie": "🍪", "password": "密码"',
    'tokens = ["internationalization", "is", "long"]',
    "passwords = [first, second2]",
    "x = passwords[index]",
    'api_keys = ["OPENAI_API_KEY", "OTHER_API_KEY"]',
    "secrets:\n  - db_password_v2\n  - source: certificate",
    '"password": ["required", "min:8"]',
    '"password": ["This field is required."]',
    pytest.param("the secret " + "x" * 300, id="long word"),
    "--- PASS: TestLogin2 (0.00s)",
    "password:\n  type: string",
    '"eos_token": "<|endoftext|>"',
]


def redacted(text):
    return SecretRedactor().in_text(text.encode()).decode()


def streamed(text, size):
    stream, data = StreamRedactor(SecretRedactor()), text.encode()
    pieces = [stream.feed(data[start : start + size]) for start in range(0, len(data), size)]
    return b"".join([*pieces, stream.feed(b"", is_last=True)]).decode()


@pytest.mark.parametrize(
    ("form", "value"),
    [(form, "Vx7madeup") for form in FORMS + FORMS_OF_RANDOM_VALUES] + [(it, "swordfish") for it in FORMS],
)
def test_a_named_value_is_redacted_with_any_line_end_and_wherever_a_stream_is_cut(form, value):
    for line_end in ("\n", "\r\n"):
        text = f"{form}\nnext line\n".replace("\n", line_end)
        given, expected = text.replace("@", value), text.replace("@", "[redacted]")
        assert {redacted(given), *(streamed(given, size) for size in (1, 2, 7, 999))} == {expected}
    assert value not in redacted(form.replace("@", value)) + streamed(form.replace("@", value), 1)


@pytest.mark.parametrize(
    ("form", "value"),
    [
        ("DB_PASSWORD=@", "p(a;s&s,w#0rd!"),
        ("DB_PASSWORD=@", "correct horse battery staple"),
        ("DB_PASSWORD=@", "1234"),
        ("DB_PASSWORD=@", "пароль"),
        ('{"password": @, "n": 1}', "12345678"),
        ('{"password": "@"}', "a8#${k2Lp"),
        ("DB_PASSWORD='@'", "ab`cd99x"),
        ("+ env API_KEYS=@ tool", "Vx7madeup,Vx8madeup"),
        ("POSTGRES_PASSWORD=@", "my_secret"),
        ("password: @", "correct horse battery staple"),
        ("  password: @ # staging", "my_secret_password"),
        ("  password: @", "password123"),
        ("password: @", "P@ssw0rd!"),
        ("[client]\npassword = @", "my_secret"),
        ('{"password": "@"}', r"with \"quotes\" inside"),
        (r"{\"password\": \"@\"}", r"a\\\"b1c"),
        ("private_key: |\n  @\nuser: me", "bWFkZQ\n  dXAgMQ"),
        ("Cookie: @", "theme=dark; sid=madeup"),
        ("< Set-Cookie: @", "sid=madeup; Path=/; HttpOnly"),
        ("Authorization: Digest @", 'username="me", response="madeup"'),
        ("AccountName=a;AccountKey=@;Suffix=b", "bWFk+ZSB1/cA=="),
        ("https://localhost/a?sv=1&sig=@", "m4d3upm4d3up%2Bm4d3up"),
        ("API_TOKEN=@", "x1" * 3000),
    ],
    ids=lambda it: it[:30],
)
def test_all_of_an_awkward_value_goes(form, value):
    given, expected = form.replace("@", value) + "\n", form.replace("@", "[redacted]") + "\n"
    assert redacted(given) == streamed(given, 3) == expected


@pytest.mark.parametrize("code", CODE)
def test_code_that_only_names_a_secret_stays(code):
    assert redacted(code) == streamed(code, 1) == code
    script = f"cat > a <<'END'\n{code}\nEND".encode()
    assert "--password" in code or SecretRedactor().in_command([script]) == (script,)
    assert redacted(json.dumps(f"\n{code}\n")) == json.dumps(f"\n{code}\n")


@pytest.mark.parametrize("module", ["getpass", "netrc", "ftplib", "tokenize", "http/cookiejar", "shlex"])
def test_library_code_that_handles_passwords_and_tokens_stays(module):
    source = Path(sysconfig.get_path("stdlib"), f"{module}.py").read_text()
    lines = zip(source.splitlines(), redacted(source).splitlines(), strict=True)
    assert [after for before, after in lines if before != after and "anonymous@" not in before] == []


def test_a_distinctive_value_is_known_afterwards_and_a_plain_word_is_not():
    secrets = SecretRedactor()
    secrets.in_text(b"DB_PASSWORD=Vx7madeup\nPOSTGRES_PASSWORD=postgres\n")
    assert secrets.in_text(b"postgres took Vx7madeup") == b"postgres took [redacted]"


def test_a_variable_that_starts_with_a_secrets_name_is_known_without_that_name():
    secrets = SecretRedactor()
    secrets.learn_environment({b"TOKEN_GITHUB": b"swordfish", b"TOKEN_PROVIDER": b"keycloak"})
    assert secrets.in_text(b"keycloak took swordfish") == b"keycloak took [redacted]"


def test_a_variable_with_a_very_long_name_is_known_without_that_name():
    secrets = SecretRedactor()
    secrets.learn_environment({b"SECTION__" * 10 + b"DB_PW": b"swordfish"})
    assert secrets.in_text(b"it took swordfish") == b"it took [redacted]"


def test_any_number_of_named_values_is_redacted_and_withholds_nothing_else():
    secrets = SecretRedactor()
    text = b"".join(b"API_TOKEN=madeup%05d\n" % number for number in range(3000))
    assert secrets.in_text(text) == b"API_TOKEN=[redacted]\n" * 3000 and not secrets.overflowed


def test_a_file_in_utf_16_is_redacted():
    copy = SecretRedactor().in_text("é\r\nDB_PASSWORD=Vx7madeup\r\n".encode("utf-16"))
    assert copy.decode("utf-16") == "é\r\nDB_PASSWORD=[redacted]\r\n"


def test_a_prompt_is_not_held_back():
    assert StreamRedactor(SecretRedactor()).feed(b"Password: ") == b"Password: "


TOKENS = ["ghp" + "_" + "Ab1" * 12, "sk-" + "x7" * 20, "AKIA" + "MADEUP00" * 2, "pg://me:hunter22@db"]
TEMPLATES = [it for it in (*FORMS, *CODE) if isinstance(it, str)]
KNOWN = [b"known-value", b"with\0nul-byte", b"with\1one-byte", b"abababab"]
FILLERS = [
    *("\x1b[1m", "\\u001b[0m", "\\x1b[K", "\x1b", "\\x1b", "\0", "\1", "\n", " ", "a", "ab" * 9, "." * 300),
    *(
        "key" * 30,
        "sk-" * 9,
        "://",
        "curl -u me:",
        "-----BEGIN RSA " + "PRIVATE KEY-----\n",
        "with\1nul-byte",
    ),
]


def random_text(chance):
    def piece():
        value = chance.choice([*TOKENS, "hunter22", f"Zq7{chance.randrange(1 << 60)}"])
        forms = chance.choice([TEMPLATES, FILLERS, ["@"], [it.decode() for it in KNOWN]])
        text, at = chance.choice(forms).replace("@", value), chance.randrange(20)
        return text[:at] + chance.choice(FILLERS) + text[at:] if chance.random() < 0.2 else text

    return "".join(piece() + chance.choice(["", "\n", " "]) for _ in range(chance.randrange(60))).encode()


def every_result(text):
    secrets = SecretRedactor(KNOWN)
    stream = StreamRedactor(SecretRedactor(KNOWN))
    pieces = stream.feed(text[: len(text) // 2]), stream.feed(text[len(text) // 2 :], is_last=True)
    return secrets.in_text(text), secrets.in_command([text]), secrets.values, pieces


def test_searching_for_literals_first_gives_what_the_patterns_alone_give(monkeypatch):
    def every_match(text, patterns):
        return [found for pattern in patterns.values() for found in pattern.finditer(text)]

    chance, changed = random.Random(1), 0
    for _ in range(200):
        text = random_text(chance)
        with monkeypatch.context() as patch:
            patch.setattr(literal_search, "_MAX_SEARCHED_BYTES", chance.choice([3, 64]))
            patch.setattr(literal_search, "_MIN_BYTES_PER_TRY", chance.choice([1, 512]))
            fast = every_result(text)
        with monkeypatch.context() as patch:
            patch.setattr(named_secrets, "matches_in", every_match)
            patch.setattr(redaction, "matches_in", every_match)
            patch.setattr(
                redaction, "literals_in", lambda text, literals: [it for it in literals if it in text]
            )
            assert fast == every_result(text)
        changed += fast[0] != text
    assert changed > 150
