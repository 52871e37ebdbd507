"""Secrets stay out of the reports that are made for sharing. All of these are made up."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstfault.judge.batch import summed_up
from firstfault.model.batch import Judged
from firstfault.model.cause import Cause, Outcome
from firstfault.model.fault import Fault, Hop, Listing, Location, Note, Reproducer, Step
from firstfault.model.timeline import Mark, Timeline
from firstfault.model.trigger import Cell, Trigger
from firstfault.model.verdict import Verdict
from firstfault.report import batch as batch_reports
from firstfault.report.markdown import as_markdown
from firstfault.report.masking import without_secrets
from firstfault.report.page import as_html

SECRET = "Zq7NOTREAL4kx9Wm2Lp8Rt5Vb3Nc6Hd1"

# The secret takes the place of §.
FORMS = r"""
cannot reach mysql://ann:§@db.example:3306/runs
redis://:§@cache.example
https://§@git.example/team/model.git
https://store.example/w.pt?X-Amz-Expires=60&X-Amz-Signature=§&part=2
https://store.example/w.pt?sv=2024&sig=§
https://api.example/v1?key=§
https://api.example/login?next=%2Fdata%3Faccess_token%3D§
https://hooks.slack.com/services/§
Command '['fetch', '--token', '§', '--quiet']' died
["fetch", "--api-key=§"]
serve --api_key § --port 80
serve --wandb-key §
serve -password §
serve --hf_token "§"
curl -u ann:§ https://api.example
['docker', 'login', '-u', 'ann', '-p', '§']
sshpass -p § ssh node7
mysql -h db -p§ runs
{"apiKey":"§","n":1}
{'client_secret': '§'}
{"log":"config {\"password\": \"§\"}"}
{"name": "HF_TOKEN", "value": "§"}
[('api_key', '§')]
token = "§"
api_key: str = '§'
login(token=b'§')
get(url, auth=('ann', '§'))
os.environ["WANDB_API_KEY"] = "§"
aws_secret_access_key = §
password: §
token: §
<password>§</password>
Server=db;Uid=ann;Pwd=§;Encrypt=yes
AccountName=data;AccountKey=§;Suffix=example
Authorization: Bearer §
{'Authorization': 'Basic §'}
authorization: token §
X-Api-Key: §
Cookie: id=§
environ({'HOME': '/home/ann', 'DB_PASS': '§'})
declare -x PGPASSWORD="§"
AWS_SESSION_TOKEN=§ python train.py
COMET_KEY=§
API_KEY_2=§
SECRET_KEY_BASE=§
Invalid API key: §
the token § has expired
machine api.example login ann password §
""".strip().splitlines()

PREFIXES = ["hf_", "ghp_", "github_pat_", "glpat-", "nvapi-", "AIza", "xoxb-12-", "pypi-Ag", "eyJ"]
PREFIXES += ["sk-", "sk-proj-", "sk-ant-api03-", "sk_live_"]

INNOCENT = r"""
tokens=4096 max_token=12 num_tokens: 1048576 token=50256
serve --max_tokens 512 --tokenizer meta/llama-3-8b --token-budget 4096
serve --use_auth_token --output_dir out
['train', '--password-stdin', 'registry.example']
pad_token = "<pad>"
{"eos_token": "<|endoftext|>", "cls_token": "[CLS]", "unk_token": "unknown", "token": null}
KeyError: 'token'
KeyError: 'HF_TOKEN'
missing keys: ['token', 'position_ids', 'secret', 'attention_mask']
SyntaxError: Unexpected token: identifier
next_token = logits.argmax(-1)
token = tokens[index]
token = os.environ["HF_TOKEN"]
load(name, token=args.token, api_key=api_key, password=None)
if token == expected_value:
export HF_TOKEN=$HF_TOKEN API_KEY=${KEY} PASSWORD=
PWD=/home/ann/run1 TOKEN_FILE=/run/token TOKENIZERS_PARALLELISM=false
password authentication failed for user "ann"
Bearer token is missing
commit 3f786850e387550fdab836ed7e6dc881de23001b cache_key=9f86d081884c7d659a2feaa0c55ad015
docker://ubuntu:22.04@sha256:9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08
GPU-5e3c1a9b-77d2-4f0a-9c1e-2b8d4f6a0c3e at 0x7f3a9c000000
void at::native::token_gather_kernel<float, 128>(float*, Token::Kind)
_ZN2at6native29vectorized_elementwise_kernelILi4EEEviT0_T1_ sm90_xmma_gemm_f16f16_tilesize128x128x64
signature={'x': '*fp32'} key=model.layers.0.self_attn.k_proj.weight
hf_hub_download hf_transfer sk-learn disk-0123456789abcdef
https://hub.example:8443/org/model@main?revision=3f786850e387&tokens=5
cannot connect to tcp://node7:29500
ssh://git@git.example:22/team/model.git
docker run -u 1000:1000 -p 8080:80 image
unpacking .../libexample0_1.2-3_amd64.deb
File "/srv/app/token.py", line 12, in get_secret
""".strip().splitlines()


def fault_saying(text, **fields):
    fault = Fault(cause=Cause.HOST_EXCEPTION, summary=text, log=Location("job.log", 1, text), **fields)
    return Verdict(outcome=Outcome.FAULT, summary=text, fault=fault)


def shared(verdict):
    return as_markdown(verdict) + as_html(verdict).decode()


@pytest.mark.parametrize("form", FORMS)
def test_the_secret_is_hidden_and_the_rest_stays(form):
    assert without_secrets(form.replace("§", SECRET)) == form.replace("§", "***")


@pytest.mark.parametrize("prefix", PREFIXES)
def test_a_well_known_token_needs_no_name(prefix):
    assert without_secrets(f"refused {prefix}{SECRET}.") == "refused ***."


@pytest.mark.parametrize("password", ["hunter2", "letmein", "1234", "p@ss&w0rd!", "supersecret", "a:b/c#d"])
@pytest.mark.parametrize("form", ["DB_PASSWORD=§ run", "--password § -v", '{"password": "§"}', "ftp://ann:§@a.example"])
def test_a_password_need_not_look_random(form, password):
    assert without_secrets(form.replace("§", password)) == form.replace("§", "***")


def test_a_quoted_value_is_hidden_to_its_end():
    assert without_secrets(r'passphrase="four \"plain\" words" n=1') == 'passphrase="***" n=1'


@pytest.mark.parametrize("text", INNOCENT)
def test_what_is_no_secret_stays_readable(text):
    assert without_secrets(text) == text


@pytest.mark.parametrize("form", [*FORMS, *(f"refused {prefix}§" for prefix in PREFIXES)])
@pytest.mark.parametrize("ending", ["", "..."])
def test_a_secret_that_was_cut_short_is_hidden(form, ending):
    cut = form.partition("§")[0] + SECRET[:14] + ending
    assert "NOTREAL" not in without_secrets(cut)


@pytest.mark.parametrize("limit", [100, 200, 2000])
def test_a_secret_is_hidden_before_the_report_cuts_its_line(limit):
    text = f"{'x' * (limit - 20)} https://{SECRET}@git.example/a.git"
    assert "NOTREAL" not in shared(fault_saying(text, kernel=f"k {text}"))


def test_a_secret_is_known_again_without_its_name():
    found = without_secrets([f"API_KEY={SECRET}", f"expected {SECRET[:12]}", f"...{SECRET[::-1]} differs"])
    assert found == ["API_KEY=***", "expected ***", "...*** differs"]
    assert without_secrets(["password=postgres", "postgres is down"]) == ["password=***", "postgres is down"]


def test_a_secret_may_span_lines():
    key = ["-----BEGIN " + "RSA PRIVATE KEY-----", "abcd", "efgh", "-----END RSA PRIVATE KEY-----", "next"]
    assert without_secrets(key) == [f"{key[0]}***", "***", "***", f"***{key[3]}", "next"]
    assert without_secrets(['  "--password",', '  "letmein",']) == ['  "--password",', '  "***",']


def test_every_field_is_covered_and_the_verdict_is_unchanged():
    text = f"token={SECRET}"
    place = Location(text, 1, text, text)
    verdict = fault_saying(
        text,
        **dict.fromkeys(("host", "kernel", "operator", "module", "device_name", "instruction"), text),
        source=place,
        listing=Listing(source={1: text}),
        chain=[Hop(what=text, detail=text, source=place)],
    )
    verdict.evidence = verdict.warnings = verdict.consequences = [Note(text, text, log=place, lines=[text])]
    verdict.not_checked, verdict.next_steps, verdict.run_folder = [f"a {text}"], [Step(text, text)], text
    verdict.reproducer = Reproducer(text)
    verdict.timeline = Timeline(lanes=[text], kinds=[text], marks=[Mark(lane=0, kind=0, count=1, seconds=None)])
    before = msgspec.json.encode(verdict)
    assert "NOTREAL" not in shared(verdict)
    assert msgspec.json.encode(verdict) == before


def test_a_varied_secret_is_hidden_and_its_trials_stay_apart():
    settings = [{"DB_PASSWORD": word, "size": "large"} for word in ("tulip", "daisy")]
    cells = [Cell(values=values, trials=2, failures=1, interval=(0, 1)) for values in settings]
    verdict = fault_saying("it failed")
    verdict.trigger = Trigger(cells=cells, by_parameter={"DB_PASSWORD": cells}, only_when={"DB_PASSWORD": ["tulip"]})
    values = [cell.values for cell in without_secrets(verdict).trigger.cells]
    assert values == [{"DB_PASSWORD": "***1", "size": "large"}, {"DB_PASSWORD": "***2", "size": "large"}]
    assert "tulip" not in shared(verdict)


def test_batch_reports_hide_secrets():
    failed = fault_saying(f"{'x' * 88} https://{SECRET}@git.example")
    unknown = Verdict(outcome=Outcome.INCONCLUSIVE, summary=f"token={SECRET}")
    jobs = [Judged(f"job{n}", each, {"password": "tulip", "host": "node7"}) for n, each in enumerate((failed, unknown))]
    names = ["password", "host"]
    overview = batch_reports.as_verdict(summed_up(jobs, names))
    for report in (shared(overview), batch_reports.as_csv(jobs, names).decode()):
        assert ("NOTREAL" in report, "tulip" in report, "node7" in report) == (False, False, True)


@given(st.lists(st.lists(st.sampled_from([*FORMS, *INNOCENT, SECRET, "\x1e", "\n", "\\", "'", " "])).map("".join)))
def test_an_excerpt_keeps_its_number_of_lines(lines):
    assert len(without_secrets(lines)) == len(lines)


@pytest.mark.parametrize(
    "unit",
    ["a", " ", "\\", "token=", "token=(", "sig='", "://a:", "eyJ", "sk-", "hf_a.", "-u ", "mysql ", "auth=('", "a',  "],
)
def test_repetitive_text_finishes(unit):
    """In quadratic time, these would take hours."""
    text = unit * (200_000 // len(unit))
    assert without_secrets(f"token {text} password={SECRET}").endswith("***")
