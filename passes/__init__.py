"""Graph in, graph out: passes over an onnx-ir model. See docs/guides/scripting.md."""

from ckconv_ort.passes.analysis.nodes import Refusal
from ckconv_ort.passes.fallback import AddFallbackFunctions
from ckconv_ort.passes.lowering import LowerToCkOps
from ckconv_ort.passes.prepare.branches import InlineBranches
from ckconv_ort.passes.prepare.constants import FoldConstants
from ckconv_ort.passes.prepare.eight_bits import KeepInEightBits
from ckconv_ort.passes.prepare.fused import SplitFusedOps
from ckconv_ort.passes.prepare.inlining import InlineConvolutions
from ckconv_ort.passes.prepare.pads import FoldPads
from ckconv_ort.passes.prepare.quantized_ops import SplitQuantizedOps
from ckconv_ort.passes.prepare.selection import select_nodes
from ckconv_ort.passes.prepare.slices import JoinSlices
from ckconv_ort.passes.prepare.upsampling import FoldUpsampling
from ckconv_ort.passes.prepare.versions import RaiseVersions
from ckconv_ort.passes.report import Fate, Report
from ckconv_ort.passes.training import LowerTrainingOps
from ckconv_ort.passes.training.loss_scale import ScaleLoss

__all__ = [
    "AddFallbackFunctions",
    "Fate",
    "FoldConstants",
    "FoldPads",
    "FoldUpsampling",
    "InlineBranches",
    "InlineConvolutions",
    "JoinSlices",
    "KeepInEightBits",
    "LowerToCkOps",
    "LowerTrainingOps",
    "RaiseVersions",
    "Refusal",
    "Report",
    "ScaleLoss",
    "SplitFusedOps",
    "SplitQuantizedOps",
    "select_nodes",
]
