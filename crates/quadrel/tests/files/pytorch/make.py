"""Writes the files beside it: a PyTorch model's weights, an input, and the model's output."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn


class Network(nn.Module):
    """One module of each kind whose layout differs from Keras's."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(4, 6, (2, 3), groups=2),
            nn.BatchNorm2d(6),
            nn.PReLU(6),
            nn.Conv2d(6, 12, (2, 1), groups=6),
            nn.ConvTranspose2d(12, 4, (1, 2)),
            nn.GroupNorm(2, 4),
        )
        self.lstm = nn.LSTM(4, 3, num_layers=2, bidirectional=True, batch_first=True)
        self.gru = nn.GRU(6, 5, batch_first=True)
        self.rnn = nn.RNN(5, 4, batch_first=True)
        self.norm = nn.LayerNorm(4)
        self.attention = nn.MultiheadAttention(4, 2, batch_first=True)
        self.cross = nn.MultiheadAttention(4, 2, kdim=5, vdim=5, batch_first=True)
        self.head = nn.Linear(4, 3)

    def forward(self, images: Tensor) -> Tensor:
        pixels = self.features(images.permute(0, 3, 1, 2)).flatten(2).transpose(1, 2)
        memory = self.gru(self.lstm(pixels)[0])[0]
        steps = self.norm(self.rnn(memory)[0])
        steps = steps + self.attention(steps, steps, steps)[0]
        output: Tensor = self.head(steps + self.cross(steps, memory, memory)[0])
        return output


def main() -> None:
    torch.manual_seed(0)
    network, folder = Network().eval(), Path(__file__).parent
    types = [torch.float32, torch.float16, torch.bfloat16, torch.float64]
    state = network.state_dict()
    for index, (name, value) in enumerate(state.items()):
        if value.is_floating_point():
            drawn = torch.rand_like(value) + 0.5 if "running_var" in name else torch.randn_like(value) * 0.6
            state[name] = drawn.to(types[index % len(types)])
    network.load_state_dict(state)
    save_file(state, folder / "model.safetensors")
    images = torch.randn(2, 4, 4, 4)
    np.save(folder / "x.npy", images.numpy())
    np.save(folder / "y.npy", network(images).detach().numpy())


if __name__ == "__main__":
    main()
