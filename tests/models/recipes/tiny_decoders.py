"""Checkpoints of each family of decoders, with two layers and seeded weights."""

import zlib

import torch
import transformers

from support import decoder_tokens

WINDOW = 8
SHARED = {
    "vocab_size": decoder_tokens.VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "tie_word_embeddings": False,
    "bos_token_id": decoder_tokens.START,
    "eos_token_id": decoder_tokens.END,
    "pad_token_id": decoder_tokens.END_OF_TEXT,
}
GEMMA = {"head_dim": 32, "tie_word_embeddings": True}
CAPS = {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 6.0}
OWN = {
    "qwen2": {},
    "qwen3": {"head_dim": 32},
    "gemma": GEMMA | {"num_key_value_heads": 1},
    "gemma2": GEMMA | CAPS | {"sliding_window": WINDOW, "query_pre_attn_scalar": 24},
    # No published Phi has grouped heads. ONNX Runtime turns a multiple of 16 of a head's values.
    "phi": {"hidden_size": 128, "num_key_value_heads": 4, "partial_rotary_factor": 0.5},
    "phi3": {"original_max_position_embeddings": SHARED["max_position_embeddings"]},
    "mistral": {"sliding_window": WINDOW},
}


def _seed(model):
    """The usual weights are so small that neither attention nor positions would change a logit."""
    for name, weight in model.named_parameters():
        generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
        noise = torch.randn(weight.shape, generator=generator)
        if name == "model.norm.weight" and model.config.tie_word_embeddings:
            # Gemma adds one to it. With a mean above zero, each token would choose itself.
            weight.data.copy_(noise - 1)
        elif weight.ndim == 1:
            weight.data += 0.2 * noise
        else:
            gain = 4 if name.endswith(("o_proj.weight", "down_proj.weight")) else 1.4
            weight.data.copy_(noise * gain / weight.shape[1] ** 0.5)


def save_checkpoint(family, folder):
    config = transformers.AutoConfig.for_model(family, **SHARED | OWN[family])
    model = transformers.AutoModelForCausalLM.from_config(config)
    _seed(model)
    model.save_pretrained(folder)
    decoder_tokens.save_tokenizer(folder)
