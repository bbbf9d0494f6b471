"""The module paths of release 0.1, which programs written against it still import."""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

_BASELINES = (
    *("attrop", "caila", "canet", "causal", "cge", "clip", "co_cge", "compcos", "coop", "csp"),
    *("hpl", "kg_sp", "labelembed", "linear", "protoprop", "redwine", "scen", "symnet", "tmn"),
    "troika",
)
MOVED: dict[str, tuple[str, ...]] = {
    "backbones.cache": ("features.cache",),
    "inference": (),
    "inference.assessment": ("model.assessment",),
    "inference.calibration": ("scoring.calibration",),
    "inference.candidates": ("scoring.candidates",),
    "inference.evaluation": ("scoring.evaluation", "model.embedding"),
    "inference.extraction": ("features.extraction",),
    "inference.feasibility": ("scoring.feasibility",),
    "inference.held_out": ("model.held_out",),
    "inference.images": ("features.images",),
    "inference.model": ("model.model",),
    "inference.network": ("model.network",),
    "inference.predictor": ("model.predictor",),
    "inference.recipe": ("recipes.schema",),
    "inference.recipe_files": ("recipes.resolving",),
    "inference.run_folder": ("runs.folder",),
    "inference.scoring": ("scoring.bank",),
    "inference.search": ("model.search",),
    "inference.stored_run": ("model.stored_run",),
    "inference.verified_data": ("features.verified_data",),
    "training.ownership": ("runs.ownership",),
    **{f"methods.{name}": (f"methods.baselines.{name}",) for name in _BASELINES},
}
"""Each former module, with those that now hold its names."""


class _FormerPaths(MetaPathFinder, Loader):
    """Answers for the names in `MOVED` and for no others."""

    def find_spec(self, fullname: str, *_: object, **__: object) -> ModuleSpec | None:
        package, _dot, name = fullname.partition(".")
        if package != "pairsight" or name not in MOVED:
            return None
        return ModuleSpec(fullname, self, is_package=not MOVED[name])

    def exec_module(self, module: ModuleType) -> None:
        for home in MOVED[module.__name__.partition(".")[2]]:
            names = vars(importlib.import_module(f"pairsight.{home}"))
            vars(module).update({k: v for k, v in names.items() if not k.startswith("_")})


def install() -> None:
    """Make the former paths importable."""
    sys.meta_path.append(_FormerPaths())
