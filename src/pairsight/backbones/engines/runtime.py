"""Importing OpenVINO without its telemetry."""

import sys
from functools import cache
from types import ModuleType
from typing import Any

_CONVERTER = "openvino.tools.ovc"


@cache
def import_openvino() -> ModuleType:
    """Import the runtime alone. The model converter reports to Intel as it is imported."""
    if "openvino" not in sys.modules:
        sys.modules[_CONVERTER] = None  # type: ignore[assignment]
    try:
        import openvino
    finally:
        if sys.modules.get(_CONVERTER) is None:
            sys.modules.pop(_CONVERTER, None)
    return openvino


@cache
def openvino_core() -> Any:
    """Return the process's one core. After a core is freed, a signal such as Ctrl-C can crash."""
    return import_openvino().Core()
