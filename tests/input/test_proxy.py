import os

import pytest

from offramp.kube.connection.proxy import proxy_for

PROXY = "http://proxy.example:3128"


@pytest.mark.parametrize(
    ("server", "variables", "proxy"),
    [
        ("https://api.example:6443", {}, None),
        ("https://api.example:6443", {"HTTPS_PROXY": PROXY}, PROXY),
        ("https://api.example:6443", {"https_proxy": "proxy.example:3128"}, PROXY),
        ("https://api.example:6443", {"HTTP_PROXY": PROXY}, None),
        ("https://api.example:6443", {"HTTPS_PROXY": PROXY, "NO_PROXY": "a,.example"}, None),
        ("https://api.example:6443", {"HTTPS_PROXY": PROXY, "NO_PROXY": "*"}, None),
        ("https://10.1.2.3:6443", {"HTTPS_PROXY": PROXY, "NO_PROXY": "a, 10.0.0.0/8"}, None),
        ("https://11.1.2.3:6443", {"HTTPS_PROXY": PROXY, "NO_PROXY": "10.0.0.0/8"}, PROXY),
        ("https://api.example", {"HTTPS_PROXY": PROXY, "https_proxy": "other:1"}, PROXY),
        ("https://api.example", {"HTTPS_PROXY": PROXY, "NO_PROXY": "a, *"}, None),
        ("https://api.example", {"HTTPS_PROXY": PROXY, "NO_PROXY": "*.EXAMPLE"}, None),
        ("https://api.example", {"HTTPS_PROXY": PROXY, "NO_PROXY": "example:443"}, None),
        ("https://api.example", {"HTTPS_PROXY": PROXY, "NO_PROXY": "example:80"}, PROXY),
        ("https://api.example", {"HTTPS_PROXY": PROXY, "NO_PROXY": ".api.example,ample"}, PROXY),
        ("https://[fd00::1]:6443", {"HTTPS_PROXY": PROXY, "NO_PROXY": "[fd00::1]:6443"}, None),
        ("https://[fd00::1]:6443", {"HTTPS_PROXY": PROXY, "NO_PROXY": "fd00::/8"}, None),
        ("http://api.example", {"HTTP_PROXY": PROXY}, PROXY),
        ("https://127.0.0.2:6443", {"HTTPS_PROXY": PROXY}, None),
        ("https://localhost:6443", {"HTTPS_PROXY": PROXY}, None),
        ("https://[::1]:6443", {"HTTPS_PROXY": PROXY}, None),
    ],
)
def test_the_proxy_is_the_one_that_kubectl_would_use(monkeypatch, server, variables, proxy):
    monkeypatch.setattr(os, "environ", variables)
    assert proxy_for(server) == proxy


def test_no_proxy_does_not_apply_to_the_kubeconfigs_own_proxy(monkeypatch):
    monkeypatch.setattr(os, "environ", {"HTTPS_PROXY": "other:1", "NO_PROXY": "*"})
    assert proxy_for("https://localhost", PROXY) == PROXY
