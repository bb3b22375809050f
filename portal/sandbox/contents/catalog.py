"""The demo's products and ready images."""

from gpu.models import Cluster, Product, ReadyImage


def products(cluster: Cluster) -> list[Product]:
    return [
        Product(
            cluster=cluster,
            slug="v100-shared-8g",
            name="V100 slice, 8 GiB",
            good_for="Inference, notebooks, small training runs and batch scoring.",
            backend="shared_slice",
            gpu_model="NVIDIA Tesla V100",
            memory_mib=8192,
            compute_percent=25,
            settings={
                "device_class": "kube-dc-nvidia-v100-shared-8g",
                "profile": "nvidia-v100-hami",
                "product_name": "Tesla V100-PCIE-32GB",
            },
        ),
    ]


def ready_images() -> list[ReadyImage]:
    idle = "nvidia-smi; sleep infinity"
    return [
        ReadyImage(name="CUDA 12.4", image="nvidia/cuda:12.4.1-base-ubuntu22.04", command=idle),
        ReadyImage(
            name="PyTorch 2.5", image="pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime", command=idle
        ),
    ]
