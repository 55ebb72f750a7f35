"""The colours of layer kinds and of series, alike in every chart and table."""

import zlib

from kprof.report.parts import Swatch

ACCENT, NEUTRAL = "#0072b2", "#66707d"
# From Okabe and Ito's palette and Paul Tol's, both made to be told apart by the colour-blind.
_LAYER_KINDS = {
    "embedding": "#7b68c8",
    "attention": "#0072b2",
    "norm": "#009e73",
    "ffn": "#e69f00",
    "router": "#cc79a7",
    "experts": "#d55e00",
    "shared_expert": "#d6c92e",
    "head": "#56b4e9",
    "linear": "#999933",
    "conv": "#aa4499",
    "solver": "#8c564b",
    "host_wait": "#cc3311",
    # The op classes that are no layer kinds.
    "gemm": "#b8a038",
    "moe": "#994466",
    "elementwise": "#228888",
    "reduce": "#dd9999",
    "communication": "#4466aa",
    "other": "#9aa0a6",
    "whole step": NEUTRAL,
}
# For series other than layer kinds. Each is visible on the light page and the dark one.
SERIES = ("#44aa99", "#cc6677", "#8899cc", "#b8a038", "#3d8a4f", "#b0609a", "#ee8866", "#77aadd")
_OTHER_LAYER_KINDS = ("#228888", "#994466", "#117733", "#dd9999", "#4466aa", "#997700")


def layer_colour(layer_kind: str) -> str:
    index = zlib.crc32(layer_kind.encode()) % len(_OTHER_LAYER_KINDS)
    return _LAYER_KINDS.get(layer_kind, _OTHER_LAYER_KINDS[index])


def swatch(layer_kind: str, text: str | None = None) -> Swatch:
    return Swatch(text or layer_kind, layer_colour(layer_kind))
