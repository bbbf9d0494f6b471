"""Which engine a machine has."""

import os
from functools import cache
from importlib.util import find_spec

import torch

from pairsight.backbones.engines.runtime import import_openvino
from pairsight.backbones.settings import Engine
from pairsight.core.console import say
from pairsight.core.errors import first_line

EXACT: Engine = "exact"


@cache
def available_engines() -> tuple[Engine, ...]:
    """List this processor's engines, the best first."""
    has = torch.cpu.get_capabilities()
    if not has.get("avx2") or find_spec("openvino") is None:
        return (EXACT,)
    try:
        import_openvino()
    except (ImportError, OSError) as error:
        say(f"Going on without OpenVINO, which fails to load ({first_line(error)}). Reinstall it.")
        return (EXACT,)
    # OpenVINO obeys this limit, and then fails on the instructions that it rules out.
    if os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper() == "AVX2":
        return ("float32", EXACT)
    native: dict[Engine, object] = {
        # Where both are native, int8 is hardly faster, and changes the features more.
        "bf16": has.get("avx512_bf16"),
        "int8": has.get("avx512_vnni") or has.get("avx_vnni"),
    }
    return (*(name for name, found in native.items() if found), "float32", EXACT)


def choose_engine(asked: Engine, device: str, takes_int8: bool = True) -> Engine:
    """Return the engine asked for if this kind of device has it here, or else its best."""
    available = available_engines() if device == "cpu" and asked != EXACT else (EXACT,)
    if asked in available:
        return asked
    return next(engine for engine in available if takes_int8 or engine != "int8")
