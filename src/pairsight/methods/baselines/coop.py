"""CoOp (Zhou et al., 2022), in the form that CSP's authors evaluate."""

from pairsight.methods.baselines.csp import Csp, PromptSettings
from pairsight.methods.interface import Context


class CoOp(Csp):
    """CSP with the roles reversed: the prefix is learned, and the names are frozen."""

    def __init__(self, settings: PromptSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.names.requires_grad_(False)
        self.prefix.requires_grad_(True)
