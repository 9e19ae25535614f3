"""The two layouts that transformers lacks, written out in PyTorch from their published descriptions.

They take one unpadded row at a time, and their parameters have the published names.
"""

import math
from types import SimpleNamespace

import torch
from torch import nn
from torch.nn import functional


def group(**children):
    module = nn.Module()
    for name, child in children.items():
        module.add_module(name, child)
    return module


def attend(queries, keys, values, bias):
    """Each is [tokens, heads, size]."""
    scores = torch.einsum("ihd,jhd->hij", queries, keys) / math.sqrt(queries.shape[-1]) + bias
    return torch.einsum("hij,jhd->ihd", scores.softmax(-1), values).flatten(1)


class ChatGlm(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.sizes = c = SimpleNamespace(**config)
        self.widths = [c.kv_channels * n for n in (c.num_attention_heads, *[c.multi_query_group_num] * 2)]

        def norm():
            return nn.RMSNorm(c.hidden_size, eps=c.layernorm_epsilon)

        def layer():
            attention = group(
                query_key_value=nn.Linear(c.hidden_size, sum(self.widths)),
                dense=nn.Linear(self.widths[0], c.hidden_size, bias=False),
            )
            mlp = group(
                dense_h_to_4h=nn.Linear(c.hidden_size, 2 * c.ffn_hidden_size, bias=False),
                dense_4h_to_h=nn.Linear(c.ffn_hidden_size, c.hidden_size, bias=False),
            )
            return group(input_layernorm=norm(), self_attention=attention, post_attention_layernorm=norm(), mlp=mlp)

        self.transformer = group(
            embedding=group(word_embeddings=nn.Embedding(c.padded_vocab_size, c.hidden_size)),
            encoder=group(layers=nn.ModuleList(layer() for _ in range(c.num_layers)), final_layernorm=norm()),
            output_layer=nn.Linear(c.hidden_size, c.padded_vocab_size, bias=False),
        )

    def turn(self, heads):
        """Neighbours in the first half of each head make a complex number, which is rotated."""
        width = self.sizes.kv_channels // 2
        speeds = (1e4 * self.sizes.rope_ratio) ** (-torch.arange(0, width, 2) / width)
        rotations = torch.exp(1j * torch.arange(len(heads))[:, None, None] * speeds)
        pairs = torch.view_as_complex(heads[..., :width].unflatten(-1, (-1, 2)).contiguous())
        return torch.cat([torch.view_as_real(pairs * rotations).flatten(-2), heads[..., width:]], -1)

    def forward(self, input_ids):
        x = self.transformer.embedding.word_embeddings(input_ids[0])
        future = torch.full((len(x), len(x)), -math.inf).triu(1)
        for layer in self.transformer.encoder.layers:
            fused = layer.self_attention.query_key_value(layer.input_layernorm(x))
            q, k, v = (part.unflatten(-1, (-1, self.sizes.kv_channels)) for part in fused.split(self.widths, -1))
            k, v = (part.repeat_interleave(q.shape[1] // part.shape[1], 1) for part in (k, v))
            x = x + layer.self_attention.dense(attend(self.turn(q), self.turn(k), v, future))
            gate, up = layer.mlp.dense_h_to_4h(layer.post_attention_layernorm(x)).chunk(2, -1)
            x = x + layer.mlp.dense_4h_to_h(functional.silu(gate) * up)
        return SimpleNamespace(logits=self.transformer.output_layer(self.transformer.encoder.final_layernorm(x))[None])


def alibi_slopes(heads):
    power = 2 ** math.ceil(math.log2(heads))
    slopes = [2 ** (-8 * k / power) for k in range(1, power + 1)]
    return torch.tensor(slopes if heads == power else (slopes[1::2] + slopes[::2])[:heads])


class MosaicBert(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.sizes = c = SimpleNamespace(**config)
        width = c.hidden_size

        def norm():
            return nn.LayerNorm(width, eps=c.layer_norm_eps)

        def layer():
            attention = group(output=group(dense=nn.Linear(width, width), LayerNorm=norm()))
            attention.add_module("self", group(Wqkv=nn.Linear(width, 3 * width)))
            mlp = group(
                gated_layers=nn.Linear(width, 2 * c.intermediate_size, bias=False),
                wo=nn.Linear(c.intermediate_size, width),
                layernorm=norm(),
            )
            return group(attention=attention, mlp=mlp)

        embeddings = group(
            word_embeddings=nn.Embedding(math.ceil(c.vocab_size / 8) * 8, width),
            token_type_embeddings=nn.Embedding(c.type_vocab_size, width),
            LayerNorm=norm(),
        )
        self.bert = group(
            embeddings=embeddings,
            encoder=group(layer=nn.ModuleList(layer() for _ in range(c.num_hidden_layers))),
            pooler=group(dense=nn.Linear(width, width)),
        )
        self.classifier = nn.Linear(width, c.num_labels)

    def forward(self, input_ids, token_type_ids):
        tables, heads = self.bert.embeddings, self.sizes.num_attention_heads
        x = tables.LayerNorm(tables.word_embeddings(input_ids[0]) + tables.token_type_embeddings(token_type_ids[0]))
        places = torch.arange(len(x))
        bias = -alibi_slopes(heads)[:, None, None] * (places[:, None] - places).abs()
        for layer in self.bert.encoder.layer:
            q, k, v = layer.attention.self.Wqkv(x).unflatten(-1, (3, heads, -1)).unbind(1)
            x = layer.attention.output.LayerNorm(x + layer.attention.output.dense(attend(q, k, v, bias)))
            gate, up = layer.mlp.gated_layers(x).chunk(2, -1)
            x = layer.mlp.layernorm(x + layer.mlp.wo(functional.gelu(gate) * up))
        return SimpleNamespace(logits=self.classifier(torch.tanh(self.bert.pooler.dense(x[:1]))))
