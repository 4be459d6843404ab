"""Writes resnet50.onnx, with timm's ImageNet weights."""

import timm
import torch

model = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), "resnet50.onnx", dynamo=False)
