"""Adds the extension and the library to a wheel, building them outside the checkout."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

EXTENSION = Path("build/python/pardev/_native.abi3.so")
LIBRARY_LINK = Path("build/lib/libpardev.so")
CHANNELS = "build/lib/pardev-*mpi*.so"
STABLE_ABI = "cp311-abi3"  # the extension's Py_LIMITED_API


def refusal(reason: str) -> SystemExit:
    """An exit, since pip would bury an exception's message under its traceback."""
    return SystemExit(f"\npardev cannot be built: {reason}\n")


def check_interpreter() -> None:
    if sys.platform != "linux":
        raise refusal("it runs only on Linux")
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise refusal("a free-threaded Python lacks the stable ABI that the extension uses")
    header = Path(sysconfig.get_path("include"), "Python.h")
    if not header.is_file():
        raise refusal(f"there is no {header}; install what Debian calls python3-dev")


def configure(root: Path, folder: Path) -> None:
    try:
        own_options = shlex.split(os.environ.get("PARDEV_CONFIGURE", ""))
    except ValueError as error:
        raise refusal(f"PARDEV_CONFIGURE: {error}") from None
    options = [
        "--library-only",
        "--cuda-arch=none",
        f"PYTHON={sys.executable}",
        f"CFLAGS=-g0 {os.environ.get('CFLAGS', '')}",
        *own_options,
    ]
    result = subprocess.run(
        [root / "configure", *options], cwd=folder, stderr=subprocess.PIPE, text=True, check=False
    )
    if result.returncode == 0:
        return
    log = folder / "build/config.log"
    if log.is_file():  # It goes with the folder.
        print(f"build/config.log:\n{log.read_text(errors='replace')}", file=sys.stderr)
    raise refusal(result.stderr.strip())


def build(root: Path, folder: Path) -> list[Path]:
    """Returns the extension, the library and any MPI channels. Each finds the next beside it."""
    configure(root, folder)
    for target in (str(EXTENSION), "channels"):
        if subprocess.run(["ninja", target], cwd=folder, check=False).returncode != 0:
            raise refusal("ninja failed; its messages are above")
    return [folder / EXTENSION, (folder / LIBRARY_LINK).resolve(), *sorted(folder.glob(CHANNELS))]


class NativeHook(BuildHookInterface[Any]):
    def dependencies(self) -> list[str]:
        return [] if shutil.which("ninja") else ["ninja>=1.10"]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise refusal(
                "in place of an editable install, run ninja and use PYTHONPATH=build/python"
            )
        check_interpreter()
        self.folder = tempfile.TemporaryDirectory(
            prefix="pardev-"
        )  # lasts until the wheel is packed
        for file in build(Path(self.root), Path(self.folder.name)):
            build_data["force_include"][str(file)] = f"pardev/{file.name}"
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["tag"] = f"{STABLE_ABI}-{platform}"
        build_data["pure_python"] = False

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.folder.cleanup()
