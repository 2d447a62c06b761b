"""Graph in, graph out: passes over an onnx-ir model. See docs/passes.md."""

from ckconv_ort.passes.fallback import AddFallbackFunctions
from ckconv_ort.passes.inlining import InlineConvolutions
from ckconv_ort.passes.lowering import LowerToCkOps
from ckconv_ort.passes.nodes import Refusal
from ckconv_ort.passes.prepare.selection import select_nodes
from ckconv_ort.passes.report import Fate, Report
from ckconv_ort.passes.training import LowerTrainingOps
from ckconv_ort.passes.versions import RaiseVersions

__all__ = [
    "AddFallbackFunctions",
    "Fate",
    "InlineConvolutions",
    "LowerToCkOps",
    "LowerTrainingOps",
    "RaiseVersions",
    "Refusal",
    "Report",
    "select_nodes",
]
