"""Model files in and out: loading, limits, saving and sample inputs."""

from ckconv_ort.model.inputs import Feeds, Shapes, feeds_for, shapes_of
from ckconv_ort.model.loading import ModelSource, load_model
from ckconv_ort.model.saving import save_model

__all__ = ["Feeds", "ModelSource", "Shapes", "feeds_for", "load_model", "save_model", "shapes_of"]
