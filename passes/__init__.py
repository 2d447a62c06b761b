"""Graph in, graph out: passes over an onnx-ir model. See docs/scripting.md."""

from ckconv_ort.passes.fallback import AddFallbackFunctions
from ckconv_ort.passes.inlining import InlineConvolutions
from ckconv_ort.passes.lowering import LowerToCkOps
from ckconv_ort.passes.nodes import Refusal
from ckconv_ort.passes.prepare.constants import FoldConstants
from ckconv_ort.passes.prepare.fused import SplitFusedOps
from ckconv_ort.passes.prepare.pads import FoldPads
from ckconv_ort.passes.prepare.selection import select_nodes
from ckconv_ort.passes.report import Fate, Report
from ckconv_ort.passes.training import LowerTrainingOps
from ckconv_ort.passes.versions import RaiseVersions

__all__ = [
    "AddFallbackFunctions",
    "Fate",
    "FoldConstants",
    "FoldPads",
    "InlineConvolutions",
    "LowerToCkOps",
    "LowerTrainingOps",
    "RaiseVersions",
    "Refusal",
    "Report",
    "SplitFusedOps",
    "select_nodes",
]
