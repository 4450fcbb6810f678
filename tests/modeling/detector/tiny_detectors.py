"""Real transformers detectors, tiny and with random weights, whose tokens are single letters."""

from string import ascii_lowercase, digits

import torch
import transformers as tf

LABELS = {0: "N/A", 1: "cat", 2: "dog", 3: "N/A", 4: "cat", 5: "traffic light"}
_LETTERS = ascii_lowercase + digits + ".,"
_ENCODER = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
_DETR = {
    "d_model": 32,
    "encoder_layers": 1,
    "decoder_layers": 2,
    "encoder_ffn_dim": 16,
    "decoder_ffn_dim": 16,
    "num_queries": 12,
}
_SHORT_SIDE = {"shortest_edge": 128, "longest_edge": 256}
_SQUARE = {"height": 64, "width": 64}


def save(model_type, folder):
    torch.manual_seed(1)
    model, processor = _BUILDERS[model_type]()
    # Heads that start at zero or at a prior would give every box and name the same score.
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith("bias") and ("class_embed" in name or "score_head" in name):
                parameter.zero_()
            parameter += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)


def _clip_text(length):
    words = [*_LETTERS, *(f"{letter}</w>" for letter in _LETTERS)]
    words = ["!", *words, "<|startoftext|>", "<|endoftext|>"]
    vocabulary = {word: index for index, word in enumerate(words)}
    tokenizer = tf.CLIPTokenizer(vocabulary, merges=[], pad_token="!", model_max_length=length)
    ends = {"bos_token_id": len(words) - 2, "eos_token_id": len(words) - 1}
    return tokenizer, _ENCODER | ends | {
        "vocab_size": len(words),
        "max_position_embeddings": length,
    }


def _resnet():
    return tf.ResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_indices=[2, 3, 4]
    )


def _owl(prefix):
    tokenizer, text = _clip_text(32)
    vision = _ENCODER | {"image_size": 64, "patch_size": 16}
    config = getattr(tf, f"{prefix}Config")(
        text_config=text, vision_config=vision, projection_dim=16, initializer_factor=0.1
    )
    images = getattr(tf, f"{prefix}ImageProcessor")(size=_SQUARE)
    processor = getattr(tf, f"{prefix}Processor")(images, tokenizer)
    return getattr(tf, f"{prefix}ForObjectDetection")(config), processor


def _grounding_dino(prefix):
    # The network knows BERT's numbers for the start, the end and the full stop.
    words = [f"[unused{index}]" for index in range(1030)]
    letters = [*_LETTERS[:-2], *(f"##{letter}" for letter in _LETTERS[:-2])]
    words[200 : 200 + len(letters)] = letters
    words[0], words[1012], words[1029] = "[PAD]", ".", "?"
    words[100:104] = "[UNK]", "[CLS]", "[SEP]", "[MASK]"
    tokenizer = tf.BertTokenizer({word: index for index, word in enumerate(words)})
    config = getattr(tf, f"{prefix}Config")(
        backbone_config=_resnet(),
        text_config=_ENCODER | {"model_type": "bert", "vocab_size": len(words)},
        max_text_len=32,
        **_DETR | {"d_model": 64},
    )
    images = tf.GroundingDinoImageProcessor(size=_SHORT_SIDE)
    processor = tf.GroundingDinoProcessor(images, tokenizer)
    return getattr(tf, f"{prefix}ForObjectDetection")(config), processor


def _omdet_turbo():
    tokenizer, text = _clip_text(77)
    config = tf.OmDetTurboConfig(
        text_config=text | {"model_type": "clip_text_model"},
        backbone_config=tf.TimmBackboneConfig(backbone="test_resnet", out_indices=[2, 3, 4]),
        apply_layernorm_after_vision_backbone=False,
        encoder_in_channels=[48, 192, 96],
        vision_features_channels=[32] * 3,
        image_size=64,
        num_queries=12,
        decoder_num_layers=1,
        text_projection_in_dim=16,
        text_projection_out_dim=16,
        class_embed_dim=16,
        encoder_hidden_dim=32,
        decoder_hidden_dim=32,
        encoder_dim_feedforward=16,
        decoder_dim_feedforward=16,
        task_encoder_hidden_dim=16,
    )
    processor = tf.OmDetTurboProcessor(tf.DetrImageProcessor(size=_SQUARE), tokenizer)
    return tf.OmDetTurboForObjectDetection(config), processor


def _detr():
    config = tf.DetrConfig(backbone_config=_resnet(), id2label=LABELS, **_DETR)
    return tf.DetrForObjectDetection(config), tf.DetrImageProcessor(size=_SHORT_SIDE)


def _yolos():
    config = tf.YolosConfig(
        image_size=[64, 64], num_detection_tokens=12, id2label=LABELS, **_ENCODER
    )
    return tf.YolosForObjectDetection(config), tf.YolosImageProcessor(size=_SHORT_SIDE)


def _real_time(prefix):
    config = getattr(tf, f"{prefix}Config")(
        backbone_config=_resnet(),
        encoder_in_channels=[8] * 3,
        encoder_hidden_dim=32,
        decoder_in_channels=[32] * 3,
        id2label=LABELS,
        **_DETR,
    )
    return getattr(tf, f"{prefix}ForObjectDetection")(config), tf.RTDetrImageProcessor(size=_SQUARE)


_BUILDERS = {
    "owlvit": lambda: _owl("OwlViT"),
    "owlv2": lambda: _owl("Owlv2"),
    "grounding-dino": lambda: _grounding_dino("GroundingDino"),
    "mm-grounding-dino": lambda: _grounding_dino("MMGroundingDino"),
    "omdet-turbo": _omdet_turbo,
    "detr": _detr,
    "yolos": _yolos,
    "rt_detr": lambda: _real_time("RTDetr"),
    "d_fine": lambda: _real_time("DFine"),
}
MODEL_TYPES = tuple(_BUILDERS)
