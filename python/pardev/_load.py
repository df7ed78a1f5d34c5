"""Loads the extension. A wheel does not hold the system's libraries, so one may be missing."""

import importlib

_DEBIAN_PACKAGES = {
    "libblis.so": "libblis-serial-dev",
    "libhwloc.so": "libhwloc-dev",
    "libsleef.so": "libsleef-dev",
}


def load_extension() -> None:
    try:
        importlib.import_module("._native", __package__)
    except ImportError as error:
        if not any(library in str(error) for library in _DEBIAN_PACKAGES):
            raise
        packages = " ".join(_DEBIAN_PACKAGES.values())
        raise ImportError(
            f"pardev cannot load a library of the system: {error}\n"
            f"It needs BLIS, hwloc and SLEEF. On Debian or Ubuntu: apt-get install {packages}",
            name=__package__,
        ) from None


load_extension()
