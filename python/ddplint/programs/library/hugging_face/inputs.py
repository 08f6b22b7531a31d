"""Random inputs for a transformers model, by the names that its forward takes.

Every medium that the model takes is given, or the target is refused: a tower that gets no input would
be blamed for it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch

from ddplint.observe.values import taint
from ddplint.programs.library.hugging_face import audio, images, labels, text, weaving
from ddplint.programs.library.hugging_face.series import series
from ddplint.programs.library.hugging_face.subject import Batch, Maker, Subject, cannot_make

_DRAWN = ("input_ids", "decoder_input_ids", "labels")
_UNKNOWN_MEDIA = ("audio_input_ids",)


class _Medium(NamedTuple):
    kind: str
    name: str
    candidates: list[Callable[[], Maker]]


def plan_inputs(subject: Subject, with_labels: bool) -> Maker:
    makers: list[Maker] = []
    spans = weaving.masked_spans(subject)

    def assemble(given: Batch) -> Batch:
        batch = _with_text(subject, spans, _merged(makers) | given)
        if with_labels:
            batch = labels.labels(subject, batch) | batch
        for name, parameter in subject.accepted.items():
            if parameter.default is parameter.empty and name not in batch:
                raise cannot_make(name)
        # Masks and sizes never change, so running a model's tests on them again would show nothing new.
        for name, value in batch.items():
            if torch.is_tensor(value) and not value.is_floating_point() and name not in _DRAWN:
                taint.mark_fixed(value)
        return batch

    unwoven = []
    for medium in _media(subject):
        token, encode = weaving.placeholder(subject, medium.kind), weaving.encoder(subject, medium.kind)
        if token is None or encode is None or not _takes_text(subject):
            unwoven.append(medium)
            if token is not None:  # The model must make room itself, or the trial run fails.
                spans.append(weaving.Span(medium.kind, token, 1))
            continue
        measure = functools.partial(weaving.measure_features, subject, encode)
        maker, shape = subject.first_that_fits(medium.name, medium.candidates, measure)
        makers.append(maker)
        spans.append(weaving.span(subject, medium.kind, token, *shape))
    makers += [medium.candidates[0]() for medium in unwoven[:-1]]
    for medium in unwoven[-1:]:
        if not spans and _has_one_layout(subject, medium):
            makers.append(medium.candidates[0]())
        else:
            maker, _ = subject.first_that_fits(
                medium.name, medium.candidates, lambda given: subject.model(**assemble(given))
            )
            makers.append(maker)
    if "past_values" in subject.accepted:
        makers.append(functools.partial(series, subject))
    if not makers and "input_ids" not in subject.accepted:
        raise cannot_make(subject.model.main_input_name)
    return functools.partial(assemble, {})


def _media(subject: Subject) -> list[_Medium]:
    media = []
    if name := subject.first_accepted(*images.IMAGE_NAMES):
        is_video = hasattr(subject.config, "video_token_index") and images.VIDEO_NAME not in subject.accepted
        candidates = images.video_candidates if is_video else images.image_candidates
        media.append(_Medium("video" if is_video else "image", name, candidates(subject, name)))
    # Videos mostly go through the tower for images.
    if images.VIDEO_NAME in subject.accepted and (not media or subject.has_parameter("video")):
        media.append(_Medium("video", images.VIDEO_NAME, images.video_candidates(subject, images.VIDEO_NAME)))
    if name := subject.first_accepted(*audio.AUDIO_NAMES):
        media.append(_Medium("audio", name, audio.audio_candidates(subject, name)))
    if not media and subject.task.endswith(("-lm", "seq2seq")) and (ways := audio.code_candidates(subject)):
        return [_Medium("codes", "input_ids", ways)]
    # A tower is not built if its configuration is left out.
    towers = {"image": "vision_config", "video": "vision_config", "audio": "audio_config"}
    media = [each for each in media if getattr(subject.config, towers[each.kind], ...) is not None]
    if name := subject.first_accepted(*_UNKNOWN_MEDIA):
        raise cannot_make(name)
    return media


def _has_one_layout(subject: Subject, medium: _Medium) -> bool:
    """Spares the common models a trial run."""
    if medium.kind == "image":
        return images.is_plain(subject) and not subject.task.endswith(("-lm", "-to-text"))
    return medium.kind == "video" or subject.task == "ctc" and medium.name == "input_values"  # noqa: RUF021


def _takes_text(subject: Subject) -> bool:
    """An encoder that takes tokens or sound takes only one of them."""
    either = {
        "input_features",
        "decoder_input_ids",
    } <= subject.accepted.keys() and subject.task == "speech-seq2seq"
    return "input_ids" in subject.accepted and not either


def _merged(makers: list[Maker]) -> Batch:
    return {name: value for maker in makers for name, value in maker().items()}


def _with_text(subject: Subject, spans: list[weaving.Span], media: Batch) -> Batch:
    batch: Batch = {}
    if _takes_text(subject):
        # Woven media vary the step, and the text around them is only their layout.
        ids = text.tokens(subject, is_fixed=bool(spans))
        if spans:
            ids = weaving.weave(subject, spans, ids)
            taint.mark_fixed(ids)
        batch = {"input_ids": ids, **text.companions(subject, ids)}
        if spans:
            batch |= weaving.marks(subject, spans, ids.shape[1])
        if "input_ids" in media:  # Codes take the text's place, and have another shape.
            batch.pop("attention_mask", None)
    batch |= media
    if "decoder_input_ids" in subject.accepted and not getattr(
        subject.config, "use_decoder_only_language_model", False
    ):
        batch.setdefault("decoder_input_ids", labels.decoder_tokens(subject, batch))
    return batch | subject.only_accepted({"use_cache": False})
