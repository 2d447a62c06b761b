"""The encoder of whisper-tiny, as transformers defines it."""

import torch
from torch import nn
from transformers import WhisperConfig
from transformers.models.whisper.modeling_whisper import WhisperEncoder

from models.published import hub_weights


class Encoder(nn.Module):  # type: ignore[misc]
    """From 30 seconds of mel features to the last hidden state."""

    def __init__(self) -> None:
        super().__init__()
        config = WhisperConfig(
            d_model=384, encoder_layers=4, encoder_attention_heads=6, encoder_ffn_dim=1536
        )
        self.encoder = WhisperEncoder(config)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.encoder(x).last_hidden_state


def published_weights() -> dict[str, torch.Tensor]:
    return {
        key.removeprefix("model."): torch.from_numpy(array)
        for key, array in hub_weights("openai/whisper-tiny").items()
        if key.startswith("model.encoder.")
    }
