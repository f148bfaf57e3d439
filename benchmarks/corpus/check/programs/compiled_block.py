"""Trains a transformer block under torch.compile for two steps, at two lengths. It knows nothing of Ferrule."""

import torch
from torch.nn import functional

WIDTH, HEADS = 512, 8


class Block(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.first_norm, self.second_norm = torch.nn.LayerNorm(WIDTH), torch.nn.RMSNorm(WIDTH)
        self.project, self.out = torch.nn.Linear(WIDTH, 3 * WIDTH), torch.nn.Linear(WIDTH, WIDTH)
        self.up, self.down = torch.nn.Linear(WIDTH, 8 * WIDTH), torch.nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.project(self.first_norm(x)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        weights = (q @ k.mT / 8).masked_fill(torch.ones_like(q[0, 0, :, :1] @ k[0, 0, :, :1].mT).triu(1).bool(), -1e4)
        x = x + self.out((weights.softmax(-1) @ v).transpose(1, 2).flatten(2))
        gate, value = self.up(self.second_norm(x)).chunk(2, -1)
        return x + functional.dropout(self.down(functional.silu(gate) * value), 0.1)


block = torch.compile(Block().to("cuda", torch.bfloat16))
for tokens in (256, 200):
    loss = block(torch.randn(4, tokens, WIDTH, device="cuda", dtype=torch.bfloat16)).float().square().mean()
    loss.backward()
    print(f"{tokens} tokens: loss {loss.item():.3f}")
