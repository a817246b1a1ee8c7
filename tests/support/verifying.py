"""Small models with weights, to verify."""

import numpy as np
import onnx

from support.models import parse, proto

_DECODER = """g (int64[b, s] input_ids, float[b, past, 4] past_key, int64[b, total] attention_mask,
    int64[b, s] position_ids) => (float[b, s, 4] y) <int64[1] axis = {1}, float low = {-10000}> {
    places = Identity(position_ids)  mask = Identity(attention_mask)
    e = Gather(words, input_ids)  p = Gather(table, places)  x = Add(e, p)  k = Concat<axis = 1>(past_key, x)
    t = Transpose<perm = [0, 2, 1]>(k)  scores = MatMul(x, t)  on = Cast<to = 9>(mask)
    wide = Unsqueeze(on, axis)  masked = Where(wide, scores, low)  a = Softmax(masked)  y = MatMul(a, k) }"""


def with_weights(text, **weights):
    model = proto(text)
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return parse(model.SerializeToString())


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("f")


def decoder(old="", new=""):
    return with_weights(_DECODER.replace(old, new), words=noise(50, 4), table=noise(400, 4, seed=1))
