"""A frequency prior that also knows where the two boxes are. It is for small data sets."""

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.layers.boxes import PAIR_ENCODING_DIM


class LayoutPrior(nn.Module):
    """Computes predicate logits from two labels and two boxes, as the mean of E small networks.

    Like the frequency table, it is fitted to the annotations before the head is trained.

    Args:
        num_classes, num_predicates: C and K, without background.
        num_networks: E.
        embedding_dim, hidden_dim: the widths of a label's embedding and of the hidden layer.

    Attributes:
        geometry_mean, geometry_std: (33,) statistics that standardise the geometry.
        log_rates: (K + 1,) the log frequency of each predicate, which is the networks' bias.
    """

    geometry_mean: Tensor
    geometry_std: Tensor
    log_rates: Tensor

    def __init__(
        self,
        num_classes: int,
        num_predicates: int,
        num_networks: int = 5,
        embedding_dim: int = 64,
        hidden_dim: int = 256,
    ) -> None:
        super().__init__()
        self.num_networks = num_networks
        self.embedding = nn.Parameter(torch.randn(num_networks, num_classes + 1, embedding_dim))
        self.from_labels = _weights(num_networks, 2 * embedding_dim, hidden_dim)
        self.from_geometry = _weights(num_networks, PAIR_ENCODING_DIM, hidden_dim)
        self.hidden_bias = nn.Parameter(torch.zeros(num_networks, 1, hidden_dim))
        self.classifier = _weights(num_networks, hidden_dim, num_predicates + 1)
        self.register_buffer("geometry_mean", torch.zeros(PAIR_ENCODING_DIM))
        self.register_buffer("geometry_std", torch.ones(PAIR_ENCODING_DIM))
        # Weight decay pulls towards these. Towards equal logits, it would drown rare predicates.
        self.register_buffer("log_rates", torch.zeros(num_predicates + 1))
        self.requires_grad_(False)

    @classmethod
    def build(cls, cfg: CfgNode) -> "LayoutPrior | None":
        """Builds it from MODEL.RELATION_HEAD.LAYOUT_PRIOR, or returns None if that is off."""
        head = cfg.MODEL.RELATION_HEAD
        settings = head.LAYOUT_PRIOR
        if not settings.ENABLED:
            return None
        sizes = settings.NETWORKS, settings.EMBEDDING_DIM, settings.HIDDEN_DIM
        return cls(cfg.MODEL.ROI_HEADS.NUM_CLASSES, head.NUM_PREDICATES, *sizes)

    def forward(self, labels: Tensor, geometry: Tensor) -> Tensor:
        """Returns (P, K + 1) logits for (P, 2) labels and (P, 33) geometry from `encode_pairs`."""
        encoded = self.encode(labels.expand(self.num_networks, -1, -1), geometry)
        return self.classify(*encoded).mean(dim=0)

    def encode(self, labels: Tensor, geometry: Tensor) -> tuple[Tensor, Tensor]:
        """Embeds (E, P, 2) labels as (E, P, 2 * embedding_dim), and standardises the geometry."""
        first_rows = torch.arange(self.num_networks, device=labels.device) * self.embedding.shape[1]
        embedded = F.embedding(labels + first_rows[:, None, None], self.embedding.flatten(0, 1))
        return embedded.flatten(2), (geometry - self.geometry_mean) / self.geometry_std

    def classify(self, labels: Tensor, geometry: Tensor, kept: Tensor | float = 1.0) -> Tensor:
        """Returns each network's logits, (E, P, K + 1), for the results of `encode`.

        `kept` is a dropout mask for the (E, P, hidden_dim) hidden layer.
        """
        hidden = labels @ self.from_labels + geometry @ self.from_geometry + self.hidden_bias
        return (hidden.relu() * kept) @ self.classifier + self.log_rates


def _weights(num_networks: int, in_features: int, out_features: int) -> nn.Parameter:
    weights = torch.empty(num_networks, in_features, out_features)
    return nn.Parameter(weights.uniform_(-(in_features**-0.5), in_features**-0.5))
