"""The kinds of value in offramp.yaml: names, paths, addresses and commands."""

import re
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, ValidationInfo

from offramp.model.names import PLAIN_NAME


def relative_to_config(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    try:
        return folder / path.expanduser()
    except RuntimeError:
        raise ValueError(f"{path} names a home folder that does not exist") from None


def _argument_list(given: object) -> object:
    if isinstance(given, str):
        raise ValueError("no shell runs this, so write it as a list: [./program, argument]")
    if isinstance(given, list):
        if not given or any("\0" in str(word) for word in given):
            raise ValueError("should be a program and its arguments: [./program, argument]")
        return [str(word) if type(word) is int else word for word in given]
    return given


def _name(given: object) -> object:
    if not re.fullmatch(PLAIN_NAME, name := str(given) if type(given) in (str, int) else ""):
        raise ValueError("should be up to 63 letters, digits, dots, dashes and underscores")
    return name


def _uid(given: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", uid := given.strip().lower()):
        raise ValueError("should be the metadata.uid of the Namespace kube-system")
    return uid


def _url(given: str) -> str:
    parts = urlsplit(given if "://" in given else f"https://{given}")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.username:
        raise ValueError("should be an address like https://10.0.0.11:2379")
    return f"{parts.scheme}://{parts.netloc}{'' if parts.port else ':2379'}"


def _web_address(given: str) -> str:
    parts = urlsplit(given)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.username:
        raise ValueError("should be an address like https://example.com:8080, with no password")
    return given.rstrip("/")


def _destination(given: str) -> str:
    if not re.fullmatch(r"\w[\w.:@-]*", given):
        raise ValueError("should be a name or an address, as ssh takes it; ports go in ssh_config")
    return given


Destination = Annotated[str, AfterValidator(_destination)]
EtcdUrl = Annotated[str, AfterValidator(_url)]
WebAddress = Annotated[str, AfterValidator(_web_address)]
File = Annotated[Path, AfterValidator(relative_to_config)]
Arguments = Annotated[list[str], BeforeValidator(_argument_list)]
Name = Annotated[str, BeforeValidator(_name)]
Uid = Annotated[str, AfterValidator(_uid)]
