"""Data parallelism: an op on a parallel device runs on all of its replicas."""

from . import _native

__version__ = _native.version()
