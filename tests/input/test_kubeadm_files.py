"""The file of `offramp reconfigure`, and the changes that it refuses."""

import pytest
import yaml

from offramp.distributions.kubeadm.reconfiguration import reconfiguration
from offramp.files.kubeadm import load_kubeadm_documents
from offramp.model.errors import BadInput, Refused

KIND = "ClusterConfiguration"
STORED = {"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": KIND, "kubernetesVersion": "v1.33.4"}
TEXT = yaml.safe_dump(STORED)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        f"kind: InitConfiguration\n---\n{TEXT}",
        yaml.safe_dump({"kind": "ConfigMap", "data": {KIND: TEXT}}),
    ],
)
def test_a_file_is_read_as_people_have_it(text, tmp_path):
    (tmp_path / "f").write_text(text)
    assert load_kubeadm_documents(tmp_path / "f") == {KIND: STORED}


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("", "holds no"),
        ("kind: Pod", "f:1: kind: should be"),
        (f"{TEXT}---\n{TEXT}", "f:6: kind: is given twice"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, why, tmp_path):
    (tmp_path / "f").write_text(text)
    with pytest.raises(BadInput, match=why):
        load_kubeadm_documents(tmp_path / "f")


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"kubernetesVersion": "v1.34.3"}, "Use offramp upgrade"),
        ({"networking": {"podSubnet": "10.0.0.0/8"}}, "networking differs"),
        ({"etcd": {"local": {"dataDir": "/new"}}}, "start with no data"),
        ({"etcd": {"local": {"extraArgs": [{"name": "data-dir", "value": "/new"}]}}}, "--data-dir"),
    ],
)
def test_what_would_break_the_cluster_is_refused(change, why):
    with pytest.raises(Refused, match=why):
        reconfiguration({KIND: STORED | change}, STORED, {})
