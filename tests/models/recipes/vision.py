"""Image models. Those made by `seeded` or with torch.manual_seed have random weights."""

import numpy as np
import skimage
import timm
import torch
import torchvision
import transformers
from torch import nn

from models.recipes.pytorch import Calling, export, record_input_gradient

IMAGENET = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
BATCH = {"input": {0: "batch"}, "logits": {0: "batch"}}


def photographs(size=224, statistics=IMAGENET):
    """A cat, a cup of coffee, an astronaut and a rocket, as scikit-image ships them."""
    pictures = []
    for name in ("chelsea", "coffee", "astronaut", "rocket"):
        picture = getattr(skimage.data, name)()
        side = min(picture.shape[:2])
        top, left = ((extent - side) // 2 for extent in picture.shape[:2])
        square = picture[top : top + side, left : left + side]
        pictures.append(skimage.transform.resize(square, (size, size), anti_aliasing=True))
    mean, deviation = statistics
    normalised = (np.stack(pictures) - mean) / deviation
    return np.ascontiguousarray(normalised.transpose(0, 3, 1, 2), np.float32)


def one_then_two(pictures):
    return [{"input": pictures[:1]}, {"input": pictures[1:3]}]


def classifier(module, path, statistics=IMAGENET, **options):
    feeds = one_then_two(photographs(statistics=statistics))
    return export(module, path, feeds, ["logits"], BATCH, **options)


def calibrate(module, run):
    """Fits BatchNorm to real pictures, so that random weights neither vanish nor explode."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = None
            nn.init.uniform_(layer.weight, 0.5, 1.0)
            nn.init.normal_(layer.bias, 0.5, 0.2)
    with torch.no_grad():
        run(module.train())
    return module.eval()


def seeded(architecture):
    torch.manual_seed(0)
    module = torchvision.models.get_model(architecture)
    return calibrate(module, lambda m: m(torch.from_numpy(photographs())))


def resnet18(path):
    return classifier(timm.create_model("resnet18.a1_in1k", pretrained=True), path)


def resnet50(path):
    module = timm.create_model("resnet50.a1_in1k", pretrained=True)
    return record_input_gradient(classifier(module, path), module, "logits")


def resnet50_torchvision(path):
    module = torchvision.models.resnet50()
    module.load_state_dict(timm.create_model("resnet50.a1_in1k", pretrained=True).state_dict())
    return export(module, path, [{"input": photographs()[:1]}], ["logits"])


def mobilenetv2(path):
    return classifier(seeded("mobilenet_v2"), path)


def efficientnet_b0(path):
    return classifier(seeded("efficientnet_b0"), path, dynamo=True)


def resnext50(path):
    return classifier(seeded("resnext50_32x4d"), path)


def densenet121(path):
    return classifier(seeded("densenet121"), path)


def squeezenet(path):
    return classifier(seeded("squeezenet1_1"), path, dynamo=True)


def shufflenet(path):
    return classifier(seeded("shufflenet_v2_x1_0"), path)


def regnet_y_400mf(path):
    return classifier(seeded("regnet_y_400mf"), path)


def swin_t(path):
    torch.manual_seed(0)
    return export(torchvision.models.swin_t(), path, [{"input": photographs()[:1]}], ["logits"])


def convnext_tiny(path):
    torch.manual_seed(0)
    return classifier(torchvision.models.convnext_tiny(layer_scale=0.5), path, dynamo=True)


def vit_b16(path):
    inner = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    module = Calling(inner, lambda m, x: m(x).logits)
    sample = classifier(module, path, statistics=(0.5, 0.5), dynamo=True)
    return record_input_gradient(sample, module, "logits")


def dinov2_small(path):
    inner = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    module = Calling(inner, lambda m, x: m(x).last_hidden_state)
    return export(module, path, [{"input": photographs()[:1]}], ["last_hidden_state"])


def detr(path):
    inner = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    module = Calling(inner, lambda m, x: m(x)[:2])
    return export(module, path, [{"input": photographs(384)[1:2]}], ["logits", "boxes"])


def ssdlite(path):
    """Ends in NonMaxSuppression, with shapes that depend on the data."""
    torch.manual_seed(0)
    detector = torchvision.models.detection.ssdlite320_mobilenet_v3_large(
        weights_backbone=None, num_classes=4, score_thresh=0.5, detections_per_img=20
    )
    pictures = photographs(320, statistics=(0, 1))
    batch = torch.from_numpy(pictures * 2 - 1)
    calibrate(detector, lambda m: m.head(list(m.backbone(batch).values())))
    outputs = ["boxes", "scores", "labels"]
    module = Calling(detector, lambda m, x: tuple(m(x)[0][name] for name in outputs))
    feeds = [{"input": pictures[i : i + 1]} for i in range(2)]
    return export(module, path, feeds, outputs, {name: {0: "found"} for name in outputs})


def small_cnn_module():
    torch.manual_seed(0)
    module = nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(16, 32, 3, stride=2, groups=4),
        nn.SiLU(),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.Linear(32 * 3 * 3, 10),
    )
    pictures = photographs(32)
    calibrate(module, lambda m: m(torch.from_numpy(pictures)))
    return module, pictures


def small_cnn(path):
    module, pictures = small_cnn_module()
    # Without folding, the file's weights are the module's parameters.
    sample = export(module, path, [{"input": pictures}], ["logits"], do_constant_folding=False)
    return record_input_gradient(sample, module, "logits", weights=True)
