"""Writes a mixture of experts with random weights as a GGUF file, for check_llama_cpp.py.

Usage: python scripts/write_small_mixture.py MODEL.gguf
It needs the packages gguf and numpy.
"""

import string
import sys

import gguf
import numpy as np

LAYERS, WIDTH, INNER, HEADS, EXPERTS = 12, 128, 256, 4, 8


def write_vocabulary(writer: gguf.GGUFWriter) -> int:
    """Letters and pairs of letters, so that the text shows which tokens were chosen. Returns how many there are."""
    letters = "▁" + string.ascii_letters
    pairs = [a + b for a in string.ascii_lowercase for b in string.ascii_lowercase]
    words = ["<unk>", "<s>", "</s>", "<0x0A>", *letters, *pairs]
    kind = gguf.TokenType
    kinds = [kind.UNKNOWN, kind.CONTROL, kind.CONTROL, kind.BYTE]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(words)
    writer.add_token_types(kinds + [kind.NORMAL] * (len(words) - len(kinds)))
    return len(words)


def main() -> None:
    writer = gguf.GGUFWriter(sys.argv[1], "llama")
    writer.add_block_count(LAYERS)
    writer.add_context_length(4096)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(INNER)
    writer.add_head_count(HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_expert_count(EXPERTS)
    writer.add_expert_used_count(2)
    table = (write_vocabulary(writer), WIDTH)

    layer: dict[str, tuple[int, ...]] = {
        "attn_norm": (WIDTH,),
        **{f"attn_{it}": (WIDTH, WIDTH) for it in ("q", "k", "v", "output")},
        "ffn_norm": (WIDTH,),
        "ffn_gate_inp": (EXPERTS, WIDTH),
        "ffn_gate_exps": (EXPERTS, INNER, WIDTH),
        "ffn_up_exps": (EXPERTS, INNER, WIDTH),
        "ffn_down_exps": (EXPERTS, WIDTH, INNER),
    }
    shapes = {f"blk.{n}.{key}": it for n in range(LAYERS) for key, it in layer.items()}
    shapes |= {"token_embd": table, "output_norm": (WIDTH,), "output": table}
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        scale = 1 if name == "token_embd" else shape[-1] ** -0.5
        values = np.ones(shape) if len(shape) == 1 else random.normal(0, scale, shape)
        writer.add_tensor(f"{name}.weight", values.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
