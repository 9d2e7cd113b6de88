"""A fleet's file."""

import pytest

from offramp.files.fleet import load_fleet
from offramp.model.errors import BadInput

GOOD = """stages:
  - name: staging
    clusters: [staging.yaml]
    soak: 24h
  - name: production
    clusters:
      - prod/*.yaml
"""


@pytest.fixture
def fleet(tmp_path):
    (tmp_path / "prod").mkdir()
    for name in ("staging", "prod/b", "prod/a"):
        (tmp_path / f"{name}.yaml").write_text(f"cluster: {name.rpartition('/')[2]}")
    return tmp_path / "fleet.yaml"


def test_its_clusters_come_in_order_and_take_nothing_from_etcdctls_variables(fleet, monkeypatch):
    monkeypatch.setenv("ETCDCTL_ENDPOINTS", "https://127.0.0.1:2379")
    fleet.write_bytes(GOOD.replace("\n", "\r\n").encode("utf-8-sig"))
    configs = [each.settings.config for each in load_fleet(fleet)[1]]
    assert [(each.cluster, each.etcd.endpoints) for each in configs] == [
        (n, []) for n in ("staging", "a", "b")
    ]


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ("[staging.yaml]", "[stagng.yaml]", r"fleet.yaml:3: .*there is no file .*stagng.yaml"),
        ("prod/*.yaml", "prod/*.yml", r"fleet.yaml:7: .*no file matches prod/\*.yml"),
        ("[staging.yaml]", "[]", "fleet.yaml:3: .*stage staging has no cluster"),
        ("[staging.yaml]", "[prod/../prod/a.yaml]", "fleet.yaml:7: .*is in stage staging too"),
        ("name: production", "name: staging", "fleet.yaml:5: .*two stages are named staging"),
        ("soak: 24h", "soak: a day", "fleet.yaml:4: "),
        ("soak: 24h", "sook: 24h", "fleet.yaml:4: .*did you mean soak"),
    ],
)
def test_a_mistake_is_named_with_its_line(fleet, old, new, why):
    fleet.write_text(GOOD.replace(old, new))
    with pytest.raises(BadInput, match=why):
        load_fleet(fleet)


def test_two_files_with_one_clusters_name_are_an_error(fleet):
    fleet.write_text(GOOD)
    (fleet.parent / "prod/b.yaml").write_text("cluster: a")
    with pytest.raises(BadInput, match="have the same cluster name, a"):
        load_fleet(fleet)
