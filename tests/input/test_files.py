"""Configuration and manifests, as editors and kubectl save them."""

import json
import os
from datetime import timedelta
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from offramp.files.documents import parse_documents
from offramp.files.manifests import read_group
from offramp.files.settings import load_settings
from offramp.model.config import Config, Phase
from offramp.model.errors import BadInput
from offramp.model.etcd_config import Access
from offramp.model.group import GroupSpec
from tests.input.seeded import seeded

GROUP = """\
apiVersion: offramp.dev/v1alpha1
kind: NodeGroup
metadata:
  name: control-plane
spec:
  role: ControlPlane
  selector:
    matchLabels:
      node-role.kubernetes.io/control-plane: ""
  replicas: 3
  version: v1.34.3
  template:
    site: Zürich 🏔
    share: 0.00001
  deletion:
    drainTimeout: 10m
    onDrainTimeout: Hold
"""
CONFIG = """\
cluster: prod
etcd:
  access: port-forward
  endpoints: [https://10.0.0.11:2379]
  caFile: pki/ca.crt
defaultProvider: cloud
providers:
  cloud:
    destroy: [./machines.sh, destroy]
hooks:
  - name: move-vip
    phase: pre-terminate
    command: [./move-vip.sh, 8443]
"""
MANIFEST = yaml.safe_load(GROUP)
FROM_KUBECTL = MANIFEST | {
    "metadata": {
        "name": "control-plane",
        "creationTimestamp": "2030-01-01T00:00:00Z",
        "resourceVersion": "812",
        "annotations": {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(MANIFEST)},
        "managedFields": [{"manager": "kubectl", "fieldsV1": {"f:spec": {".": {}}}}],
    },
    "status": {"replicas": 3, "conditions": [{"type": "Ready", "status": "True"}]},
}


@pytest.fixture(autouse=True)
def _away_from_this_machines_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in list(os.environ):
        if name.startswith(("ETCDCTL_", "OFFRAMP_CONFIG")):
            monkeypatch.delenv(name)


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def group(content, name=None, **changes):
    return read_group(parse_documents(as_bytes(content), "g.yaml"), "g.yaml", name, **changes)


def config(content):
    Path("offramp.yaml").write_bytes(as_bytes(content))
    return load_settings().config


def refusal(read, *arguments, **keywords):
    with pytest.raises(BadInput) as raised:
        read(*arguments, **keywords)
    return str(raised.value)


SAVED_AS = {
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 LE with no mark": lambda text: text.encode("utf-16-le"),
    "UTF-16 BE with no mark": lambda text: text.encode("utf-16-be"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "no last newline": str.rstrip,
    "markers and comments": lambda text: f"# ours\n---\n{text}---\n# nothing more\n",
    "JSON": lambda text: json.dumps(yaml.safe_load(text), separators=(",", ":")),
    "JSON with tabs": lambda text: json.dumps(yaml.safe_load(text), indent="\t"),
    "YAML from a program": lambda text: yaml.safe_dump(yaml.safe_load(text)),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_a_file_means_the_same_however_it_was_saved(save):
    assert group(save(GROUP)) == group(GROUP)
    assert config(save(CONFIG)) == config(CONFIG)


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(GROUP, id="as it is"),
        pytest.param(f"kind: Namespace\n---\njust text\n---\n{GROUP}", id="among others"),
        pytest.param(yaml.safe_dump(FROM_KUBECTL), id="from kubectl"),
        pytest.param(yaml.safe_dump({"kind": "List", "items": [FROM_KUBECTL]}), id="in a List"),
        pytest.param(GROUP.replace("v1.34.3", "1.34.3"), id="no v"),
        pytest.param(GROUP.replace("ControlPlane", "control-plane"), id="dashed role"),
        pytest.param(GROUP.replace("Hold", "hold"), id="lower case"),
        pytest.param(GROUP.replace("10m", "600"), id="bare seconds"),
        pytest.param(GROUP.replace(' ""', ""), id="a label with no value"),
        pytest.param(GROUP + "  zones:\n", id="an empty key"),
        pytest.param(GROUP.replace("drainTimeout: 10m", "<<: {drainTimeout: 10m}"), id="merged"),
    ],
)
def test_a_group_is_found_and_read_as_people_write_it(content):
    found = group(content)
    assert found.name == "control-plane"
    assert found.spec == GroupSpec.model_validate(MANIFEST["spec"])
    assert found.spec.deletion.drain_timeout == timedelta(minutes=10)


def test_a_template_reaches_the_provider_without_yamls_guesses():
    text = GROUP.replace("share: 0.00001", "a: [no, 010, 10:00, 2030-01-01, 1e3, 4, true]\n    5:")
    assert group(text).spec.template == {
        "site": "Zürich 🏔",
        "a": ["no", "010", "10:00", "2030-01-01", "1e3", 4, True],
        "5": None,
    }


def test_flags_replace_the_manifests_values_and_are_checked_like_them():
    spec = group(GROUP, replicas=5, version=None).spec
    assert (spec.replicas, spec.version) == (5, "v1.34.3")
    assert "'1.35' is not a full version" in refusal(group, GROUP, version="1.35")


def test_one_of_several_groups_must_be_named():
    both = f"{GROUP}---\n{GROUP.replace('name: control-plane', 'name: other')}"
    assert group(both, "other").name == "other"
    assert "several NodeGroups: control-plane, other" in refusal(group, both)
    assert "no NodeGroup named third" in refusal(group, both, "third")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "drainTimeout",
            "drainTimout",
            "g.yaml:16: spec.deletion.drainTimout: unknown key; did you mean drainTimeout?",
        ),
        ("v1.34.3", "1.30", "g.yaml:11: spec.version: was read as the number 1.3, in which 1.30"),
        ("10m", "10:00", "g.yaml:16: spec.deletion.drainTimeout: '10:00' could be minutes or"),
        ("Hold", "Wait", "g.yaml:17: spec.deletion.onDrainTimeout: should be 'Force' or 'Hold'"),
        ("replicas: 3", "replicas: true", "g.yaml:10: spec.replicas: should be a whole number"),
        ("  replicas: 3\n", "", "g.yaml:5: spec.replicas: is required"),
        ("replicas: 3", "replicas: 3\n  replicas: 1", "g.yaml:11: replicas is given twice"),
        ("  replicas", "\treplicas", "g.yaml:10: not valid YAML"),
        ("  replicas", "\u00a0\u00a0replicas", "g.yaml:10: has a no-break space"),
        ("replicas: ", "replicas:\u00a0", "g.yaml:10: has a no-break space"),
        ("apiVersion", "```yaml\napiVersion", "g.yaml:1: has a Markdown code fence"),
        ("  deletion", "deletion", "g.yaml:15: deletion: unknown key"),
        ("v1alpha1", "v1", "g.yaml:1: apiVersion: should be offramp.dev/v1alpha1"),
        ("name: control-plane", "name: Big", "g.yaml:4: metadata.name: should be up to 50"),
        ("NodeGroup", "Pod", "g.yaml holds no NodeGroup"),
        ("0.00001", "!!binary aGk=", "g.yaml:14: the tag !!binary is not supported"),
        ("0.00001", "!!timestamp soon", "g.yaml:14: the tag !!timestamp is not supported"),
        ("0.00001", "!!bool perhaps", "g.yaml:14: the tag !!bool is not supported"),
        ("0.00001", "!!python/name:os.system", "g.yaml:14: the tag !!python/name:os.system is"),
    ],
)
def test_a_fault_in_a_manifest_is_named_with_its_file_line_and_place(old, new, message):
    assert refusal(group, GROUP.replace(old, new)).startswith(message)


def test_a_fault_in_json_has_a_line_too():
    text = json.dumps(MANIFEST, indent="\t").replace('"role"', '"rol"')
    assert refusal(group, text).startswith("g.yaml:8: spec.rol: unknown key; did you mean role?")


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        pytest.param(GROUP + "#" * 2**20, "larger than 1 MiB", id="large"),
        pytest.param("[" * 500, "nested over 40 levels", id="deep"),
        pytest.param('{"a":' * 50_000 + "1" + "}" * 50_000, "nested over 40", id="deep JSON"),
        pytest.param(LAUGHS, "expands to over 50,000 values", id="alias bomb"),
        pytest.param("&a [*a]", "expands to over 50,000 values", id="endless alias"),
        pytest.param(
            f"- &a {'x' * 100_000}\n" + "- *a\n" * 1000, "expands to over", id="long text aliased"
        ),
        pytest.param("a: 1\nb: Zürich".encode("latin-1"), "g.yaml:2: not UTF-8", id="Latin-1"),
        pytest.param(b"\x7fELF\x02\x01", "not YAML or JSON text", id="a program"),
    ],
)
def test_a_file_that_is_too_much_or_not_text_is_refused(content, words):
    assert words in refusal(group, content)


def test_a_configuration_is_read_with_its_paths_beside_it(tmp_path):
    (tmp_path / "prod").mkdir()
    text = CONFIG.replace("port-forward", "PortForward").replace("pre-terminate", "PRE-TERMINATE")
    (tmp_path / "prod/c.yaml").write_text(text + "kubeconfig: ~/prod.conf\n")
    read = load_settings(Path("prod/c.yaml")).config
    assert (read.etcd.access, read.etcd.ca_file, read.kubeconfig) == (
        Access.PORT_FORWARD,
        tmp_path / "prod/pki/ca.crt",
        tmp_path / "home/prod.conf",
    )
    assert [hook.command for hook in read.hooks_in(Phase.PRE_TERMINATE)] == [
        ["./move-vip.sh", "8443"]
    ]


@pytest.mark.parametrize("content", ["", "# nothing yet\n", "hooks:\netcd:\n"])
def test_an_empty_configuration_means_the_defaults(content):
    assert load_settings().config == config(content) == Config()


def test_flags_win_over_the_file_and_the_file_over_the_environment(tmp_path, monkeypatch):
    Path("named.yaml").write_text(CONFIG + "context: filed\nkubeconfig: filed.conf\n")
    monkeypatch.setenv("OFFRAMP_CONFIG", "named.yaml")
    monkeypatch.setenv("ETCDCTL_ENDPOINTS", "10.0.0.12, 10.0.0.13:12379")
    read = load_settings(kubeconfig=Path("flag.conf"), context="flag").config
    assert (read.kubeconfig, read.context) == (tmp_path / "flag.conf", "flag")
    assert read.etcd.endpoints == ["https://10.0.0.11:2379"]
    monkeypatch.delenv("OFFRAMP_CONFIG")
    endpoints = load_settings().config.etcd.endpoints
    assert endpoints == ["https://10.0.0.12:2379", "https://10.0.0.13:12379"]


@pytest.mark.parametrize("path", ["missing.yaml", ".", "~nobody-of-this-name/offramp.yaml"])
def test_a_configuration_that_was_named_must_be_readable(path):
    assert refusal(load_settings, Path(path)).startswith("cannot read")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("caFile", "cafile", ":5: etcd.cafile: unknown key; did you mean caFile?"),
        ("  phase", "  fase", ":12: hooks[0].fase: unknown key; did you mean phase?"),
        ("hooks:", "hook:", ":10: hook: unknown key; did you mean hooks?"),
        ("caFile", "certFile", ":2: etcd: give certFile and keyFile together"),
        ("[./machines.sh, destroy]", "rm -r x", ":9: providers.cloud.destroy: no shell runs this"),
        (
            "destroy: [./machines.sh, destroy]",
            "timeout: 1m",
            ":8: providers.cloud: a command provider needs",
        ),
        ("defaultProvider: cloud", "blockedAfter: none", ": blockedAfter must be above zero"),
        ("Provider: cloud", "Provider: clod", ": defaultProvider clod is not under providers"),
        ("https://", "ftp://", ":4: etcd.endpoints[0]: should be an address like"),
        ("cluster: prod", "cluster: a/b", ":1: cluster: should be up to 63 letters"),
        ("hooks:", "---\nhooks:", " holds 2 documents"),
    ],
)
def test_a_fault_in_the_configuration_is_named_with_its_line_and_place(old, new, message):
    assert refusal(config, CONFIG.replace(old, new)).startswith(f"offramp.yaml{message}")


@pytest.mark.parametrize(
    "line",
    [
        "hooks: [{command: [curl, 'hunter2}]",
        "hooks: [{name: a, phase: blocked, command: curl -u hunter2}]",
        "etcd: {endpoints: ['https://root:hunter2@10.0.0.11']}",
    ],
)
def test_a_fault_is_reported_without_the_secret_beside_it(line):
    assert "hunter2" not in refusal(config, line)


def reads_back_or_is_refused(content):
    try:
        documents = parse_documents(content, "f")
        if any(isinstance(each.data, dict) and "kind" in each.data for each in documents):
            read = [read_group(documents, "f").spec]
        else:
            read = [document.read_as(Config) for document in documents]
    except BadInput as error:
        return error.cause.startswith("f")
    written = (parse_documents(json.dumps(each.as_json()).encode(), "f")[0] for each in read)
    return all(again.read_as(type(was)) == was for again, was in zip(written, read, strict=True))


PIECES = [
    *"[]{}:,-?&*!|>'\"#%\t\n\0 ",
    *("&a ", "*a", "<<: ", "? [a]", "---\n", "null", "1.5", "~x", "!!int ", "!!float ", "!!set "),
]
SPLICES = st.tuples(st.integers(0, 400), st.integers(0, 12), st.sampled_from(PIECES))
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=4,
)


@seeded
@given(st.sampled_from([GROUP, CONFIG]), st.lists(SPLICES, max_size=3))
def test_a_mistyped_file_gives_a_value_that_reads_back_or_an_error_that_names_it(text, splices):
    for at, length, piece in splices:
        text = text[:at] + piece + text[at + length :]
    assert reads_back_or_is_refused(text.encode())


def places(data):
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        yield data, key
        if isinstance(value, dict | list):
            yield from places(value)


@seeded
@given(st.sampled_from([GROUP, CONFIG]), st.integers(0, 20), VALUES)
def test_any_value_in_any_place_reads_back_or_gives_an_error_that_names_it(text, index, value):
    everywhere = list(places(data := yaml.safe_load(text)))
    holder, key = everywhere[index % len(everywhere)]
    holder[key] = value
    assert reads_back_or_is_refused(json.dumps(data).encode())


@seeded
@given(st.binary())
def test_any_bytes_give_a_value_or_an_error_that_names_the_file(content):
    assert reads_back_or_is_refused(content)
