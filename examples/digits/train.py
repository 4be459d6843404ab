"""Trains digits.onnx and writes request.json. Needs torch, onnx and scikit-learn."""

import json
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

HERE = Path(__file__).parent
EPOCHS, BATCH = 30, 32


class Digits(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 16, 3, padding=1)
        self.conv2 = nn.Conv2d(16, 32, 3, padding=1)
        self.fc = nn.Linear(32 * 4 * 4, 10)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        x = (pixels / 16).reshape(-1, 1, 8, 8)
        x = self.conv2(self.conv1(x).relu()).relu()
        return self.fc(nn.functional.max_pool2d(x, 2).flatten(1))


def train(pixels: torch.Tensor, labels: torch.Tensor) -> Digits:
    model = Digits()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(pixels)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(pixels[batch]), labels[batch]).backward()
            optimizer.step()
    return model.eval()


def main() -> None:
    torch.manual_seed(0)
    pixels, labels = load_digits(return_X_y=True)
    parts = train_test_split(pixels.astype("float32"), labels, test_size=0.2, random_state=0)
    train_pixels, test_pixels, train_labels, test_labels = map(torch.from_numpy, parts)
    model = train(train_pixels, train_labels)
    right = (model(test_pixels).argmax(1) == test_labels).sum()
    print(f"{right} of {len(test_labels)} held-out digits are right")

    torch.onnx.export(
        model,
        (test_pixels[:1],),
        HERE / "digits.onnx",
        input_names=["pixels"],
        output_names=["logits"],
        dynamic_axes={"pixels": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    seven = test_pixels[test_labels == 7][:1].int().tolist()
    request = {"model": "digits", "inputs": {"pixels": seven}}
    (HERE / "request.json").write_text(json.dumps(request) + "\n")


if __name__ == "__main__":
    main()
