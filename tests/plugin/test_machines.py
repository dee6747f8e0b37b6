"""What set-up asks of uv on computers and networks other than this one."""

import os
import platform
import sys

import pytest
from qgis.core import QgsNetworkAccessManager
from qgis.PyQt.QtNetwork import QNetworkProxy

from aqe_plugin.engine_client.environment import child_variables
from aqe_plugin.engine_client.installer import install_steps
from aqe_plugin.engine_client.machine import python_build, torch_build_options
from aqe_plugin.errors import Refusal

APPLE_KERNEL = "Darwin Kernel Version 24.1.0: root:xnu-11215.41.3~2/RELEASE_ARM64_T8103"
INTEL_KERNEL = "Darwin Kernel Version 24.1.0: root:xnu-11215.41.3~2/RELEASE_X86_64"


@pytest.fixture
def pretend(monkeypatch):
    def pretend(**facts):
        for name, value in facts.items():
            monkeypatch.setattr(platform, name, lambda value=value: value)

    return pretend


@pytest.fixture
def use_proxy():
    network = QgsNetworkAccessManager.instance()
    before = QNetworkProxy(network.fallbackProxy())
    yield lambda proxy, direct=(): network.setFallbackProxyAndExcludes(proxy, [], list(direct))
    network.setFallbackProxyAndExcludes(before, [], [])


@pytest.mark.parametrize(
    ("facts", "build"),
    [
        ({"system": "Darwin", "machine": "x86_64", "release": "24.1.0", "version": APPLE_KERNEL}, "macos-aarch64"),
        ({"system": "Windows", "machine": "ARM64", "version": "10.0.26100"}, "windows-x86_64"),
        ({"system": "Linux", "machine": "aarch64", "libc_ver": ("glibc", "2.28")}, "linux-aarch64"),
    ],
)
def test_the_python_suits_the_processor_and_not_qgis(pretend, facts, build):
    pretend(**facts)
    assert python_build().startswith(f"cpython-3.14-{build}")


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({"system": "Darwin", "release": "24.1.0", "version": INTEL_KERNEL}, "Intel processor"),
        ({"system": "Darwin", "release": "23.6.0", "version": APPLE_KERNEL}, "macOS 14"),
        ({"system": "Windows", "machine": "x86"}, "32-bit"),
        ({"system": "Windows", "machine": "AMD64", "version": "6.3.9600", "release": "8.1"}, "Windows 8.1"),
        ({"system": "Linux", "machine": "x86_64", "libc_ver": ("glibc", "2.17")}, "glibc 2.17"),
        ({"system": "Linux", "machine": "x86_64", "libc_ver": ("musl", "1")}, "without glibc"),
        ({"system": "Linux", "machine": "armv7l"}, "armv7l"),
        ({"system": "FreeBSD"}, "FreeBSD"),
    ],
)
def test_an_unsupported_computer_is_refused_before_any_download(home, pretend, facts, reason):
    pretend(**facts)
    with pytest.raises(Refusal, match=reason):
        next(install_steps(False, None))


@pytest.mark.parametrize(
    ("script", "backend"),
    [(None, "cpu"), ("echo 'No devices were found'; exit 6", "cpu"), ("echo 'GPU 0: NVIDIA T4'", "auto")],
)
def test_the_cuda_build_is_only_for_an_nvidia_card(tmp_path, monkeypatch, script, backend):
    monkeypatch.setenv("PATH", str(tmp_path))
    if script:
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
    assert torch_build_options() == ["--torch-backend", backend]


@pytest.mark.usefixtures("packaged", "home")
def test_osgeo4ws_certificates_give_way_but_the_users_own_stay(tmp_path, monkeypatch):
    monkeypatch.setenv("OSGEO4W_ROOT", str(tmp_path / "OSGeo4W"))
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "OSGeo4W/bin/curl-ca-bundle.crt"))
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path / "OSGeo4W/apps/openssl/certs"))
    monkeypatch.setenv("CURL_CA_BUNDLE", str(tmp_path / "firm.pem"))
    for variables in (next(install_steps(False, None)).variables, child_variables()):
        assert not {"SSL_CERT_FILE", "SSL_CERT_DIR"} & variables.keys()
        assert variables["CURL_CA_BUNDLE"] == os.environ["CURL_CA_BUNDLE"]


def test_children_get_qgiss_proxy_and_none_of_its_libraries(use_proxy, monkeypatch):
    monkeypatch.setenv("PROJ_DATA", "/qgis/proj")
    proxy = QNetworkProxy(QNetworkProxy.ProxyType.HttpProxy, "proxy.example.org", 3128, "a@b", "c:d")
    use_proxy(proxy, ["https://maps.example.org/wms"])
    variables = child_variables()
    assert variables["HTTPS_PROXY"] == "http://a%40b:c%3Ad@proxy.example.org:3128"
    assert variables["NO_PROXY"] == "maps.example.org"
    assert not {"PROJ_DATA", "PYTHONPATH"} & variables.keys()


@pytest.mark.usefixtures("packaged", "home")
def test_a_socks_proxy_that_pip_cannot_use_gets_a_remedy(use_proxy, monkeypatch):
    use_proxy(QNetworkProxy(QNetworkProxy.ProxyType.Socks5Proxy, "proxy.example.org", 1080))
    assert child_variables()["HTTPS_PROXY"] == "socks5h://proxy.example.org:1080"
    monkeypatch.setitem(sys.modules, "socks", None)
    with pytest.raises(Refusal, match="PySocks"):
        next(install_steps(False, None))
