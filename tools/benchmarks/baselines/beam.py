"""Batched beam search in PyTorch, with the rules of `jaxcap.decoding.beam`."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from jaxcap.batch import END, PAD, START, UNKNOWN
from jaxcap.config import DecodeConfig
from tools.benchmarks.baselines.captioner import Captioner, Features


class Hypotheses(NamedTuple):
    tokens: Tensor  # [items, beams, time]
    scores: Tensor  # [items, beams]


class Position(NamedTuple):
    """What depends on the step's number, as tensors, so that one program serves every step."""

    now: Tensor  # [time], true at this step
    penalty: Tensor  # the length penalty of a caption that ends here; at the last step, the most


Advanced = tuple[Hypotheses, Hypotheses, Tensor, Tensor, Tensor]


def advance(
    logits: Tensor, live: Hypotheses, finished: Hypotheses, at: Position, last: Position
) -> Advanced:
    """The live and finished beams, each row's word and parent, and whether any item goes on."""
    items, beams, length = live.tokens.shape
    chances = logits.log_softmax(-1, dtype=torch.float32)
    best, words = chances[:, UNKNOWN + 1 :].topk(beams, sorted=False)
    scores, choice = (best + live.scores.view(-1, 1)).view(items, -1).topk(beams)
    words = words.view(items, -1).gather(1, choice) + (UNKNOWN + 1)
    ending = chances[:, END].view(items, beams) + live.scores
    may_end = ((ending >= scores[:, -1:]) | at.now[-1]) & ~at.now[0]
    ending = torch.where(may_end, ending / at.penalty, -math.inf)
    kept, places = torch.cat([finished.scores, ending], 1).topk(beams)
    ended = torch.cat([finished.tokens, live.tokens.masked_fill(at.now, END)], 1)
    finished = Hypotheses(ended.gather(1, places[..., None].expand(-1, -1, length)), kept)
    done = kept[:, :1] >= scores[:, :1] / last.penalty
    firsts = torch.arange(0, items * beams, beams, device=logits.device)
    parents = (choice // beams + firsts[:, None]).flatten()
    tokens = live.tokens.flatten(0, 1).index_select(0, parents).view_as(live.tokens)
    live = Hypotheses(
        torch.where(at.now, words[..., None], tokens), scores.masked_fill(done, -math.inf)
    )
    return live, finished, words.flatten(), parents, ~done.all()


@torch.inference_mode()
def beam_search(
    model: Captioner,
    features: Features,
    decode: DecodeConfig,
    advance: Callable[..., Advanced] = advance,
) -> Hypotheses:
    """`decode` gives `max_length` and at least two beams. `advance` may be a compiled one."""
    assert decode.max_length and decode.beam_size > 1
    beams, limit, device = decode.beam_size, decode.max_length + 1, model.table.device
    memory, kernels = model.encode(features, beams), model.kernels()
    state = model.start(memory, beams)
    shape = len(state[0]) // beams, beams
    live, finished = (
        Hypotheses(
            torch.full((*shape, limit), PAD, device=device),
            torch.full(shape, -math.inf, device=device),
        )
        for _ in range(2)
    )
    live.scores[:, 0].zero_()
    words = torch.full((len(state[0]),), START, device=device)
    nows = torch.eye(limit, dtype=torch.bool, device=device)
    penalties = torch.arange(1.0, limit + 1, device=device) ** decode.length_penalty
    last = Position(nows[-1].clone(), penalties[-1].clone())
    for at in map(Position, nows, penalties):
        hidden, state = model.step(kernels, memory, state, model.read(memory, words))
        live, finished, words, parents, more = advance(
            model.logits(hidden), live, finished, at, last
        )
        state = tuple(x.index_select(0, parents) for x in state)
        if not more:  # the one value that the host waits for
            break
    return finished
